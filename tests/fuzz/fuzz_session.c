/* Replies that are well formed but make no sense, heard by a mount's real session. Each line is a reply to the next
 * request, or else its first byte names a step of the mount. No lock may be had before some reply has granted one,
 * and every call must end. */
#include "core/timing.h"
#include "core/wire.h"
#include "lockclient/session/session.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

enum { PAUSE_MS = 300, MOST_LINES = 64, TOKEN_OWNERS = 10 };

struct scene {
	struct session *session;
	int64_t now;
	uint64_t identities;
	bool heard_grant;
	size_t submitted, finished;
	struct lock_call calls[MOST_LINES];
};

static void new_identity(void *context, uint64_t *ret_session, uint8_t ret_proof[PROOF_BYTES])
{
	struct scene *scene = context;
	memset(ret_proof, 1, PROOF_BYTES);
	*ret_session = ++scene->identities;
}

static uint32_t random_below(void *context, uint32_t bound)
{
	return 0;
}

static uint64_t wall_clock_us(void *context)
{
	const struct scene *scene = context;
	return 1000 * scene->now;
}

static void describe(void *context, uint64_t handle, int32_t pid, struct label_buffer *label)
{
	label->command[0] = label->path[0] = '\0';
}

static void lost(void *context, const struct held_lock *held, const char *cause)
{
	REQUIRE(fuzz_is_printable(cause));
}

static void notice(void *context, enum session_notice what, const char *text)
{
	REQUIRE(fuzz_is_printable(text));
}

static uint64_t check_marker(void *context)
{
	return 1;
}

static void onehost(void *context, const char *key, const char *host)
{
	REQUIRE(key && fuzz_is_printable(host));
}

static void token_recalled(void *context, uint64_t handle)
{
	const struct scene *scene = context;
	REQUIRE(scene->heard_grant && handle > TOKEN_OWNERS);
}

static void unordered(void *context, const char *key, const char *path, const char *host)
{
	REQUIRE(key && fuzz_is_printable(path) && fuzz_is_printable(host));
}

static void start_describing(void *context)
{
}

static bool note_user(void *context, const struct lock_user *user)
{
	*(struct lock_user *)context = *user;
	return false;
}

static void describe_first_user(struct scene *scene)
{
	struct lock_user user = { 0 };
	if (!session_begin_descriptions(scene->session, note_user, &user))
		return;
	if (user.key)
		session_describe(scene->session, &user, &(struct lock_label){ 7, "job", "/file", "root", "job --now" });
	session_end_descriptions(scene->session);
}

static void settle(struct scene *scene)
{
	for (const struct lock_call *call; (call = session_next_finished(scene->session)); scene->finished++)
		REQUIRE(call->action != CALL_LOCK || call->result < 0 || scene->heard_grant);
}

/* Answers the first request that is due, on the newest link; with no `reply`, fails it. */
static void answer(struct scene *scene, const struct reply *reply)
{
	struct request request;
	struct ticket ticket;
	for (unsigned lanes = LANE_COUNT * session_link_count(scene->session); lanes--;) {
		enum lane lane = LANE_COUNT - 1 - lanes % LANE_COUNT;
		if (!session_next_request(scene->session, lanes / LANE_COUNT, lane, scene->now, &request, &ticket))
			continue;
		for (size_t i = 0; reply && i < reply->event_count; i++)
			scene->heard_grant |= reply->events[i].kind == EVENT_GRANTED;
		if (reply)
			session_on_reply(scene->session, &ticket, reply, scene->now);
		else
			session_on_failure(scene->session, &ticket, scene->now);
		return;
	}
}

static const char *key_of_shape(unsigned shape)
{
	return shape & 1 ? "v:hl:1" : "v:hl:0";
}

/* The bits of `shape` choose between two files, owners, modes and ranges, and whether the lock is coherent. */
static void submit(struct scene *scene, enum call_action action, bool blocking, unsigned shape)
{
	struct lock_call *call = &scene->calls[scene->submitted++];
	uint64_t owner = 1 + !!(shape & 2);
	*call = (struct lock_call){
		.action = action,
		.key = key_of_shape(shape),
		.lock = {
			.owner = owner,
			.range = shape & 8 ? (struct range){ 3, 5 } : WHOLE_FILE,
			.class = CLASS_FCNTL,
			.mode = shape & 4 ? MODE_READ : MODE_WRITE,
			.onehost = shape & 64,
			.coherent = shape & 64,
		},
		.handle = owner,
		.blocking = blocking,
		.published = PUBLISHED_ALL,
	};
	REQUIRE(session_submit(scene->session, call, scene->now) == CALL_PENDING);
}

static void submit_for_token(struct scene *scene, enum call_action action, unsigned shape)
{
	struct lock_call *call = &scene->calls[scene->submitted++];
	uint64_t owner = TOKEN_OWNERS + 1 + !!(shape & 2);
	*call = (struct lock_call){
		.action = action,
		.key = key_of_shape(shape),
		.lock = {
			.owner = owner,
			.range = WHOLE_FILE,
			.class = CLASS_TOKEN,
			.mode = MODE_WRITE,
			.onehost = true,
			.coherent = true,
		},
		.handle = owner,
		.blocking = true,
		.published = PUBLISHED_ALL,
	};
	REQUIRE(session_submit(scene->session, call, scene->now) == CALL_PENDING);
}

static void step(struct scene *scene, const char *line, size_t length)
{
	static const char letters[] = { [CALL_LOCK] = 'l',  [CALL_QUERY] = 'q',	  [CALL_UNLOCK] = 'u',
					[CALL_FLUSH] = 'f', [CALL_RELEASE] = 'r', 'w' };
	const char *letter = length == 2 ? memchr(letters, line[0], sizeof letters) : NULL;
	if (letter) {
		submit(scene, *letter == 'w' ? CALL_LOCK : letter - letters, *letter == 'w', line[1]);
	} else if (length == 2 && (line[0] == 't' || line[0] == 'g')) {
		submit_for_token(scene, line[0] == 't' ? CALL_LOCK : CALL_UNLOCK, line[1]);
	} else if (length == 2 && line[0] == 'b') {
		session_note_write_back(scene->session, key_of_shape(line[1]), "/file", 0, scene->now);
	} else if (length) {
		answer(scene, NULL);
	} else {
		scene->now += PAUSE_MS;
		session_tick(scene->session, scene->now);
		describe_first_user(scene);
		session_marker_checked(scene->session, 1, (struct marker_look){ MARKER_IS_PRESENT, 2 }, scene->now);
	}
}

static void play(void *context, const char *line, size_t length)
{
	char error[WIRE_ERROR_BYTES];
	struct reply *reply;
	if (wire_decode_reply(line, length, &reply, error) == 0) {
		answer(context, reply);
		wire_free_reply(reply);
	} else {
		step(context, line, length);
	}
	settle(context);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *const servers[] = { "seed:1" };
	static const struct session_config config = {
		.servers = servers,
		.server_count = 1,
		.service = 1,
		.timeout_ms = 1000,
		.backoff_min_ms = 5,
		.backoff_max_ms = 200,
		.delegate = true,
	};
	struct scene scene = { .now = 1 };
	struct session_hooks hooks = {
		.context = &scene,
		.new_identity = new_identity,
		.random_below = random_below,
		.wall_clock_us = wall_clock_us,
		.describe = describe,
		.lost = lost,
		.notice = notice,
		.check_marker = check_marker,
		.onehost = onehost,
		.token_recalled = token_recalled,
		.unordered = unordered,
		.start_describing = start_describing,
	};
	scene.session = session_new(&config, &hooks, scene.now);
	REQUIRE(scene.session);
	fuzz_each_line(data, size, MOST_LINES, play, &scene);
	session_close(scene.session, scene.now);
	settle(&scene);
	REQUIRE(scene.finished == scene.submitted);
	session_free(scene.session);
	return 0;
}
