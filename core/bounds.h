/* Every stated limit. Each is far above real use; docs/security.md lists them. */
#pragma once

enum {
	LIMIT_BODY_BYTES = 1 << 20,
	LIMIT_JSON_DEPTH = 8,
	LIMIT_KEY_BYTES = 3 * 4096 + 64, /* a path of PATH_MAX bytes, each one escaped */
	LIMIT_LABEL_BYTES = 255,	 /* a host name, command, path or address shown to people */
	LIMIT_REASON_BYTES = 400,	 /* why a request was not served */
	LIMIT_BATCH = 1024,		 /* ops in a request, events in a reply */
	LIMIT_BATCH_TEXT = 256 << 10,	 /* keys and labels in a batch, so that its body fits however it is escaped */
	LIMIT_MEMBERS = 64,
	LIMIT_WITNESSES = 32, /* in the reply to a roll call */
	LIMIT_SESSIONS = 16384,
	LIMIT_LOCKS_PER_SESSION = 1 << 20,
	LIMIT_LOCKS_PER_USER = LIMIT_LOCKS_PER_SESSION / 8, /* on one mount; root has only the session's limit */
	LIMIT_WAITERS_PER_SESSION = 1 << 16,
	LIMIT_WAITERS_PER_USER = LIMIT_WAITERS_PER_SESSION / 8,
	LIMIT_INTERRUPTED_WAITS = 4096, /* that a mount remembers, in case they are restarted */
	LIMIT_DELEGATIONS_PER_SESSION = 1 << 14,
	LIMIT_SPELLINGS = 32, /* of one file that are in use at once, where the backing ignores case */
	LIMIT_UNREAD_EVENTS = 1 << 17,
	LIMIT_CHANGES = 2048, /* notices in a mount's log, and in a server's for one volume */
	LIMIT_CHANGE_TEXT = 512 << 10,
	LIMIT_WAIT_EDGES = 4096,
	LIMIT_LEASE_MIN_MS = 500,
	LIMIT_LEASE_MAX_MS = 3600 * 1000,
};
