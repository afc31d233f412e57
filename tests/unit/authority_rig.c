#include "tests/unit/authority_rig.h"

#include "core/key.h"
#include "core/timing.h"
#include "tests/unit/unit.h"

struct rig rig;

static void on_reply(void *context, void *connection, const struct reply *reply)
{
	struct mount *mount = connection;
	mount->parked = false;
	mount->status = reply->status;
	for (size_t i = 0; i < reply->event_count; i++) {
		if (reply->first_event + i <= mount->request.seen)
			continue;
		assert_true(mount->event_count < RIG_EVENTS);
		mount->request.seen++;
		mount->events[mount->event_count] = reply->events[i];
		mount->events[mount->event_count++].key = NULL;
	}
}

int rig_setup(void **state)
{
	static const struct authority_hooks hooks = { .reply = on_reply };
	rig = (struct rig){ .authority = authority_new(RIG_LEASE_MS, &hooks), .now = 1000 };
	assert_non_null(rig.authority);
	authority_begin(rig.authority, RIG_SERVICE, RIG_SERVER, false, rig.now);
	authority_set_valid_until(rig.authority, NEVER, rig.now);
	assert_int_equal(authority_set_members(rig.authority, 1, &(struct member){ RIG_SERVER, "" }, 1, rig.now), 0);
	authority_take_slots(rig.authority, &(struct tenure){ .slots = ALL_SLOTS, .epoch = 1 }, rig.now);
	return 0;
}

int rig_teardown(void **state)
{
	authority_free(rig.authority);
	return 0;
}

/* It keeps no roster, so it takes each session that asks for a check to be absent. */
static void run_store(void)
{
	static const enum roster_state outcomes[] = {
		[ROSTER_ENROL] = ROSTER_LISTED, [ROSTER_REVOKE] = ROSTER_REVOKED, [ROSTER_FORGET] = ROSTER_ABSENT
	};
	for (struct roster_task task; !rig.disk_full && authority_next_task(rig.authority, &task);)
		assert_int_equal(authority_roster(rig.authority, task.session, outcomes[task.action], rig.now), 0);
}

void rig_wait(int64_t ms)
{
	for (int64_t end = rig.now + ms; rig.now < end;) {
		rig.now = earlier(end, later(rig.now + 1, authority_tick_due(rig.authority)));
		authority_tick(rig.authority, rig.now);
		run_store();
	}
}

void rig_deliver(struct mount *mount)
{
	mount->event_count = 0;
	authority_receive(rig.authority, &mount->request, mount, rig.now);
	run_store();
}

void rig_introduce(struct mount *ret_mount, uint64_t session, uint64_t marker_inode)
{
	static const char *const hosts[] = { "even", "odd" };
	*ret_mount = (struct mount){ .request = { .service = RIG_SERVICE,
						  .server = RIG_SERVER,
						  .session = session,
						  .serial = 1,
						  .epoch = 1,
						  .join = rig.now,
						  .introduction = { .host = hosts[session % 2],
								    .mountpoint = "/mnt",
								    .volume = "v",
								    .marker_inode = marker_inode } } };
	rig_deliver(ret_mount);
}

void rig_join(struct mount *ret_mount, uint64_t session)
{
	rig_introduce(ret_mount, session, 2);
	assert_true(rig_got(ret_mount, EVENT_OFFER));
	ret_mount->request.join = 0;
	rig_send(ret_mount, (struct op){ .kind = OP_CLAIM, .slots = ALL_SLOTS, .epoch = 1 });
	rig_send(ret_mount, (struct op){ .kind = OP_CLAIMED, .slots = ALL_SLOTS, .epoch = 1 });
}

uint64_t rig_send(struct mount *mount, struct op op)
{
	struct request *request = &mount->request;
	request->serial++;
	request->park_ms = 0;
	request->first_op = ++mount->ops_made;
	request->op_count = 1;
	request->ops = &op;
	rig_deliver(mount);
	request->op_count = 0;
	request->ops = NULL;
	return mount->ops_made;
}

void rig_answer(struct mount *mount, const char *key, bool going)
{
	struct op op = rig_unlock(key);
	for (size_t i = 0; i < mount->event_count; i++)
		if (mount->events[i].kind == EVENT_QUESTION)
			op.question = mount->events[i].question;
	assert_int_not_equal(op.question, 0);
	op.kind = OP_GOING;
	if (going)
		rig_send(mount, op);
	op.kind = OP_ANSWER;
	rig_send(mount, op);
}

void rig_park(struct mount *mount)
{
	mount->request.serial++;
	mount->request.park_ms = RIG_LEASE_MS;
	mount->parked = true;
	rig_deliver(mount);
}

struct op rig_lock(const char *key, enum lock_mode mode, enum wait_style wait)
{
	return (struct op){ .kind = OP_LOCK,
			    .key = key,
			    .lock = { .owner = 1, .range = WHOLE_FILE, .class = CLASS_FCNTL, .mode = mode },
			    .wait = wait };
}

struct op rig_unlock(const char *key)
{
	return (struct op){ .kind = OP_UNLOCK,
			    .key = key,
			    .lock = { .owner = 1, .range = WHOLE_FILE, .class = CLASS_FCNTL, .mode = MODE_NONE } };
}

bool rig_got(const struct mount *mount, enum event_kind kind)
{
	for (size_t i = 0; i < mount->event_count; i++)
		if (mount->events[i].kind == kind)
			return true;
	return false;
}
