/* The store of a single server: a state directory.
 *
 * The event thread gathers a batch of roster tasks and applies it to `state`. A writer thread saves that, for as long
 * as it takes, and only then is the batch reported. Tasks that come up meanwhile make the next batch.
 */
#include "core/error.h"
#include "core/key.h"
#include "core/timing.h"
#include "server/store/directory/state_file.h"
#include "support/id.h"
#include "support/log.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

enum { BATCH_TASKS = 1024, WRITE_RETRY_MS = 200 };

/* No real service gets this far, and a saved epoch must leave room to rise. */
#define PLAUSIBLE_EPOCH (UINT64_C(1) << 52)

struct directory_store {
	struct store store; /* its `fd` is signalled when a write has become durable */
	int64_t lease_ms;
	struct state_directory directory;
	struct saved_state state; /* nobody changes it while `writing` */
	size_t capacity;	  /* of its entries */

	pthread_t writer;
	bool has_writer;
	int write_wanted; /* an eventfd that wakes the writer */
	atomic_bool writing, closing;

	/* Event thread only. */
	bool begun, awaiting_writer;
	uint64_t server;
	uint64_t served_epoch;
	uint64_t batch[BATCH_TASKS]; /* the sessions to report */
	size_t batch_count;
};

/* The flag changes before the line is logged, so whoever has read the line finds the same in the metrics. */
static void write_until_durable(struct directory_store *store)
{
	char error[ERROR_BYTES];
	while (state_directory_write(&store->directory, &store->state, error) < 0) {
		bool was_failing = atomic_exchange(&store->store.failing, true);
		if (!was_failing)
			log_error("%s; until it can, no mount joins and no dead mount's locks pass on", error);
		if (store->closing)
			return;
		poll(&(struct pollfd){ .fd = store->write_wanted, .events = POLLIN }, 1, WRITE_RETRY_MS);
	}
	bool was_failing = atomic_exchange(&store->store.failing, false);
	if (was_failing)
		log_info("the state directory %s can be written again", store->directory.path);
	store->writing = false;
	eventfd_write(store->store.fd, 1);
}

static void *run_writer(void *context)
{
	struct directory_store *store = context;
	for (bool last = false; !last;) {
		eventfd_t count;
		if (!store->closing)
			eventfd_read(store->write_wanted, &count);
		last = store->closing;
		if (store->writing)
			write_until_durable(store);
	}
	return NULL;
}

static struct state_entry *find_entry(const struct saved_state *state, uint64_t session)
{
	for (size_t i = 0; i < state->entry_count; i++)
		if (state->entries[i].session == session)
			return &state->entries[i];
	return NULL;
}

static bool reserve_entry(struct directory_store *store)
{
	if (store->state.entry_count < store->capacity)
		return true;
	size_t capacity = 2 * store->state.entry_count + 16;
	struct state_entry *entries = reallocarray(store->state.entries, capacity, sizeof *entries);
	if (!entries)
		return false;
	store->state.entries = entries;
	store->capacity = capacity;
	return true;
}

/* Returns whether the roster changed. */
static bool apply_task(struct saved_state *state, const struct roster_task *task)
{
	struct state_entry *entry = find_entry(state, task->session);
	if (task->action == ROSTER_ENROL && !entry)
		state->entries[state->entry_count++] = (struct state_entry){ task->session, ROSTER_LISTED };
	else if (task->action == ROSTER_REVOKE && entry && entry->state == ROSTER_LISTED)
		entry->state = ROSTER_REVOKED;
	else if (task->action == ROSTER_FORGET && entry)
		*entry = state->entries[--state->entry_count];
	else
		return false;
	return true;
}

static bool gather_batch(struct directory_store *store, struct authority *authority)
{
	bool changed = false;
	struct roster_task task;
	while (store->batch_count < BATCH_TASKS && reserve_entry(store) && authority_next_task(authority, &task)) {
		changed |= apply_task(&store->state, &task);
		store->batch[store->batch_count++] = task.session;
	}
	return changed;
}

/* Returns false if memory is short; the next step reports the rest. */
static bool report_batch(struct directory_store *store, struct authority *authority, int64_t now)
{
	for (; store->batch_count; store->batch_count--) {
		uint64_t session = store->batch[store->batch_count - 1];
		const struct state_entry *entry = find_entry(&store->state, session);
		if (authority_roster(authority, session, entry ? entry->state : ROSTER_ABSENT, now) < 0)
			return false;
	}
	return true;
}

static int begin(struct directory_store *store, struct authority *authority, int64_t now)
{
	const struct saved_state *state = &store->state;
	authority_begin(authority, state->service, store->server, false, now);
	authority_set_valid_until(authority, NEVER, now);
	for (size_t i = 0; i < state->entry_count; i++)
		if (authority_roster(authority, state->entries[i].session, state->entries[i].state, now) < 0)
			return -ENOMEM;
	store->begun = true;
	return 0;
}

/* The state's epoch is durable by now. */
static bool start_tenure(struct directory_store *store, struct authority *authority, int64_t now)
{
	const struct saved_state *state = &store->state;
	struct member self = { .server = store->server, .address = "" };
	struct tenure tenure = { ALL_SLOTS, state->epoch, state->lease_ms, state->blind };
	if (authority_set_members(authority, state->epoch, &self, 1, now) < 0)
		return false;
	authority_take_slots(authority, &tenure, now);
	store->served_epoch = state->epoch;
	return true;
}

/* A mount that knows a later epoch proves that this state is an old copy, whose roster may lack holders. */
static bool notice_lost_history(struct directory_store *store, struct authority *authority, int64_t now)
{
	uint64_t shown = authority_epoch_shown(authority);
	if (shown <= store->state.epoch || shown >= PLAUSIBLE_EPOCH)
		return false;
	log_warning("a mount knows epoch %" PRIu64 ", but the state directory only %" PRIu64
		    ", so it is an old copy; granting nothing for one lease",
		    shown, store->state.epoch);
	authority_drop_slots(authority, ALL_SLOTS, now);
	store->state.epoch = shown + 1;
	store->state.blind = true;
	return true;
}

/* Until recovery has finished, a crash must lead to the same caution again. */
static bool notice_recovery(struct directory_store *store, const struct authority *authority)
{
	struct saved_state *state = &store->state;
	if ((!state->blind && state->lease_ms == store->lease_ms) || authority_recovering_slots(authority))
		return false;
	state->blind = false;
	state->lease_ms = store->lease_ms;
	return true;
}

static bool writer_is_idle(struct directory_store *store)
{
	eventfd_t count;
	if (store->awaiting_writer && !store->writing && eventfd_read(store->store.fd, &count) == 0)
		store->awaiting_writer = false;
	return !store->awaiting_writer;
}

static int step(struct store *base, struct authority *authority, int64_t now, char error[ERROR_BYTES])
{
	struct directory_store *store = (struct directory_store *)base;
	if (!store->begun && begin(store, authority, now) < 0)
		return explain(error, -ENOMEM, "out of memory while loading the roster");
	while (writer_is_idle(store) && report_batch(store, authority, now)) {
		if (store->served_epoch != store->state.epoch && !start_tenure(store, authority, now))
			break;
		bool changed = notice_lost_history(store, authority, now) || notice_recovery(store, authority);
		if (gather_batch(store, authority) || changed) {
			store->awaiting_writer = true;
			store->writing = true;
			eventfd_write(store->write_wanted, 1);
		} else if (!store->batch_count) {
			break;
		}
	}
	return 0;
}

static int drain(struct store *base, char error[ERROR_BYTES])
{
	return explain(error, -ENOTSUP,
		       "this is a single server, so nobody can take its locks over; a restart loses none of them");
}

static bool is_drained(const struct store *base)
{
	return false;
}

static void close_store(struct store *base)
{
	struct directory_store *store = (struct directory_store *)base;
	if (store->has_writer) {
		store->closing = true;
		eventfd_write(store->write_wanted, 1);
		pthread_join(store->writer, NULL);
	}
	if (store->write_wanted >= 0)
		close(store->write_wanted);
	if (store->store.fd >= 0)
		close(store->store.fd);
	state_directory_close(&store->directory);
	state_clear(&store->state);
	free(store);
}

static void create_state(struct saved_state *state, uint64_t adopt)
{
	/* The date is likely above every epoch that the lost state reached. If not, notice_lost_history steps in. */
	*state = (struct saved_state){
		.service = adopt ? adopt : id_random(),
		.epoch = adopt ? later(time(NULL), 0) : 0,
		.blind = adopt != 0,
	};
	if (adopt)
		log_warning("adopting service " ID_FORMAT ": granting nothing for one lease", adopt);
	else
		log_info("the state directory is empty: starting the new service " ID_FORMAT, state->service);
}

static int check_servable(const struct saved_state *state, const char *path, uint64_t adopt, char error[ERROR_BYTES])
{
	if (state->imported)
		return explain(error, -EPERM,
			       "service " ID_FORMAT " in %s was imported into a cluster; start with --etcd",
			       state->service, path);
	if (adopt && adopt != state->service)
		return explain(error, -EEXIST,
			       "cannot adopt " ID_FORMAT ": %s holds service " ID_FORMAT
			       "; give an empty --state-dir, or remove %s/" STATE_FILE_NAME
			       " if no volume uses that one",
			       adopt, path, state->service, path);
	return 0;
}

static int load_state(struct directory_store *store, uint64_t adopt, char error[ERROR_BYTES])
{
	struct saved_state *state = &store->state;
	const char *path = store->directory.path;
	int r = state_directory_read(&store->directory, state, error);
	if (r == -ENOENT)
		create_state(state, adopt);
	else if (r < 0)
		return r;
	r = check_servable(state, path, adopt, error);
	if (r < 0)
		return r;
	state->epoch++;
	state->lease_ms = later(state->lease_ms, store->lease_ms);
	return state_directory_write(&store->directory, state, error);
}

static int start_writer(struct directory_store *store, char error[ERROR_BYTES])
{
	store->store.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	store->write_wanted = eventfd(0, EFD_CLOEXEC);
	int r = store->store.fd < 0 || store->write_wanted < 0
			? errno
			: pthread_create(&store->writer, NULL, run_writer, store);
	store->has_writer = r == 0;
	return r ? explain(error, -r, "cannot start the state directory's writer: %s", strerror(r)) : 0;
}

int directory_store_open(const struct store_options *options, struct store **ret_store, char error[ERROR_BYTES])
{
	static const struct store_ops ops = { step, drain, is_drained, close_store };
	struct directory_store *store = calloc(1, sizeof *store);
	if (!store)
		return explain(error, -ENOMEM, "out of memory");
	store->store = (struct store){ .ops = &ops, .fd = -1 };
	store->write_wanted = -1;
	store->lease_ms = options->lease_ms;
	store->server = id_random();
	int r = state_directory_open(&store->directory, options->state_directory, true, error);
	if (r == 0)
		r = load_state(store, options->adopt, error);
	if (r == 0)
		r = start_writer(store, error);
	if (r < 0)
		close_store(&store->store);
	else
		*ret_store = &store->store;
	return r;
}

int directory_store_check(const struct store_options *options, char error[ERROR_BYTES])
{
	const char *path = options->state_directory;
	struct saved_state state = { 0 };
	int r = state_directory_peek(path, &state, error);
	if (r == 0)
		r = check_servable(&state, path, options->adopt, error);
	state_clear(&state);
	if (r < 0 && r != -ENOENT)
		return r;
	return state_directory_check_writable(path, error);
}
