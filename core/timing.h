/* Every protocol timeout. Times are milliseconds on the reader's own CLOCK_BOOTTIME.
 *
 * With a lease L, and t = 0 when the mount SENT its last acknowledged request:
 *
 *   t <= 0.50 L   a healthy mount has its next acknowledgement: two parked requests of L/4 each
 *   t  = 0.80 L   doubt: covered I/O waits, nothing is granted, and the mount publishes
 *   t  = 0.95 L   cut-off: the write-back started by that publish is refused too
 *   t >= 1.00 L   the server, counting from when it RECEIVED the request, may pass the locks on
 *
 * The last 5% absorbs clock drift: a server's clock may run up to 5% faster than a mount's.
 */
#pragma once

#include <stdint.h>

#define NEVER INT64_MAX

enum {
	RECONNECT_MS = 100,
	REFUSED_RETRY_MAX_MS = 2000,   /* a refused mount's pauses double up to this, or a quarter of the lease */
	CLOSE_GRACE_MS = 100,	       /* how long a try waits for the RELEASE that may follow a FLUSH */
	WAITING_PARK_MS = 250,	       /* a mount with waiters shows this often that it is alive */
	PARK_REST_MS = 2,	       /* after a grant, the next park waits this long for ops to carry */
	WAITER_ABSENT_MS = 1000,       /* waiters of a mount silent for this long are passed over */
	INTERRUPT_GRACE_MS = 100,      /* how long a signal waits to learn whether a grant came first */
	TRY_INTERRUPT_GRACE_MS = 1000, /* how long it waits for the refresh of a try, which then fails */
	RESTART_WINDOW_MS = 250,       /* an interrupted wait that is made again this soon keeps its place */
	DEADLOCK_PROBE_MS = 100,       /* the first look for a cycle; the interval then doubles */
	DEADLOCK_PROBE_MAX_MS = 800,
	DELEGATION_CALM_MS = 250, /* a key is delegated once it has not changed hands for this long */
	DELEGATION_IDLE_MS = 5000,
	PERMIT_MS = 1000,	  /* a server asks for a permit back this long after its grant */
	URGENT_CHANGES_MS = 1000, /* notices that travel with no lock go at most this often */
	KEY_MEMORY_MS = 5000,	  /* how long the server remembers who used a key last */
	ABANDON_MS = 3600 * 1000, /* a silent holder that nobody waits for is revoked this long after its lease */
};

static inline int64_t park_ms(int64_t lease_ms)
{
	return lease_ms / 4;
}

/* How long a request may take, beyond the time that it asked to be parked. */
static inline int64_t patience_ms(int64_t lease_ms)
{
	return lease_ms / 5;
}

static inline int64_t doubt_ms(int64_t lease_ms)
{
	return lease_ms * 80 / 100;
}

static inline int64_t cutoff_ms(int64_t lease_ms)
{
	return lease_ms * 95 / 100;
}

/* A join is honoured this long after the server's clock reading that it quotes. A session is remembered for
 * longer than that after it ends, so a late or replayed join cannot revive it. */
static inline int64_t join_window_ms(int64_t lease_ms)
{
	return lease_ms / 2;
}

static inline int64_t earlier(int64_t a, int64_t b)
{
	return a < b ? a : b;
}

static inline int64_t later(int64_t a, int64_t b)
{
	return a > b ? a : b;
}

/* How long a server waits for a mount's answer to a question. The question may have to wait for a parked request, and
 * the answer for the request ahead of it; the rest is for a busy host. */
static inline int64_t answer_patience_ms(int64_t round_trip_ms)
{
	return CLOSE_GRACE_MS + 150 + 4 * earlier(round_trip_ms, 500);
}
