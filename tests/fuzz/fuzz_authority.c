/* Requests that are well formed but make no sense, served by the real authority. Each line is one request, and a
 * line that is none lets time pass, and has the other routes used. Every request must get one reply, which a mount can
 * read. */
#include "core/key.h"
#include "core/timing.h"
#include "core/wire.h"
#include "server/authority/inspect.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

enum { LEASE_MS = 1000, PAUSE_MS = 300, MOST_LINES = 64, SERVER = 1 };

struct scene {
	struct authority *authority;
	int64_t now;
	size_t requests, sessions;
	uint64_t fencing_token;
	unsigned replies[MOST_LINES];
	struct {
		uint64_t session;
		enum roster_state state;
	} roster[MOST_LINES];
};

static void on_reply(void *context, void *connection, const struct reply *reply)
{
	char error[WIRE_ERROR_BYTES];
	size_t length;
	struct reply *decoded;
	++*(unsigned *)connection;
	char *text = wire_encode_reply(reply, &length);
	REQUIRE(text && wire_decode_reply(text, length, &decoded, error) == 0);
	wire_free_reply(decoded);
	free(text);
}

static enum roster_state *entry_of(struct scene *scene, uint64_t session)
{
	size_t i = 0;
	while (i < scene->sessions && scene->roster[i].session != session)
		i++;
	scene->sessions += i == scene->sessions;
	scene->roster[i].session = session;
	return &scene->roster[i].state;
}

static void store(struct scene *scene)
{
	for (struct roster_task task; authority_next_task(scene->authority, &task);) {
		enum roster_state *state = entry_of(scene, task.session);
		if (task.action == ROSTER_ENROL && *state == ROSTER_ABSENT)
			*state = ROSTER_LISTED;
		else if (task.action == ROSTER_REVOKE && *state == ROSTER_LISTED)
			*state = ROSTER_REVOKED;
		else if (task.action == ROSTER_FORGET)
			*state = ROSTER_ABSENT;
		REQUIRE(authority_roster(scene->authority, task.session, *state, scene->now) == 0);
	}
}

static void check_row(void *context, const struct lock_view *view)
{
	const struct lock_label *label = &view->who.label;
	REQUIRE(fuzz_is_printable(label->command) && fuzz_is_printable(label->path));
	REQUIRE(fuzz_is_printable(label->user) && fuzz_is_printable(label->command_line));
}

static void use_other_routes(struct scene *scene, const char *key)
{
	uint64_t question = authority_describe(scene->authority, key, scene->now);
	REQUIRE(authority_count_undescribed(scene->authority, question) <= scene->sessions);
	authority_list(scene->authority, key, &(struct lock_cursor){ 0 }, MOST_LINES, scene->now, check_row, NULL);
	uint64_t token;
	if (authority_fencing_token(scene->authority, "v:hl:0", scene->now, &token) < 0)
		return;
	REQUIRE(token > scene->fencing_token);
	scene->fencing_token = token;
}

static void play(void *context, const char *line, size_t length)
{
	struct scene *scene = context;
	char error[WIRE_ERROR_BYTES];
	struct request *request;
	if (wire_decode_request(line, length, &request, error) == 0) {
		authority_receive(scene->authority, request, &scene->replies[scene->requests++], scene->now);
		wire_free_request(request);
	} else {
		scene->now += PAUSE_MS;
		authority_tick(scene->authority, scene->now);
		use_other_routes(scene, length ? "v:hl:0" : NULL);
	}
	store(scene);
}

static void begin(struct scene *scene)
{
	scene->authority = authority_new(LEASE_MS, &(struct authority_hooks){ .reply = on_reply });
	REQUIRE(scene->authority);
	authority_begin(scene->authority, 1, SERVER, false, scene->now);
	REQUIRE(authority_set_members(scene->authority, 1, &(struct member){ SERVER, "" }, 1, scene->now) == 0);
	authority_set_valid_until(scene->authority, NEVER, scene->now);
	authority_take_slots(scene->authority, &(struct tenure){ .slots = ALL_SLOTS, .epoch = 1 }, scene->now);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct scene scene = { .now = 1 };
	begin(&scene);
	fuzz_each_line(data, size, MOST_LINES, play, &scene);
	authority_free(scene.authority);
	for (size_t i = 0; i < scene.requests; i++)
		REQUIRE(scene.replies[i] == 1);
	return 0;
}
