#include "tests/sim/tokens.h"

#include "core/timing.h"
#include "tests/sim/calls.h"
#include "tests/sim/messages.h"

#include <inttypes.h>

enum {
	TOKENS_PER_HOST = 2,
	TOKEN_HANDLES = 5000, /* above those of programs, and below those of guards */
	BUSY_GRANTS = 12,
	PROBE_TURNS = 2,
	MOST_TIMES_PASSED = 50,
};

enum token_state { TOKEN_UNUSED, TOKEN_ABSENT, TOKEN_REQUESTED, TOKEN_REFRESHING, TOKEN_HELD, TOKEN_UNLOCKING };

/* Two of one host may be on one key, as two inodes that may be the same file are. */
struct token {
	struct claim claim;
	enum token_state state;
	struct call *wait;
	bool must_go;
	bool has_moved;	       /* since its grant, so the debts on its name are another file's */
	bool is_greedy;	       /* it is needed again as soon as it has gone */
	unsigned turns;	       /* at this pace */
	unsigned times_passed; /* in this wait */
};

static struct tenures {
	enum pace pace;
	int64_t think;
	unsigned grants;
	uint64_t handles;
	struct token tokens[MAX_HOSTS][TOKENS_PER_HOST];
} tenures;

#define FOR_EACH_TOKEN(each, host)                                                                                     \
	for (struct token * (each) = tenures.tokens[(host)->index];                                                    \
	     (each) < tenures.tokens[(host)->index] + TOKENS_PER_HOST; (each)++)

void tokens_setup(void)
{
	tenures = (struct tenures){ .think = random_scale(MS(20), MS(600)), .handles = TOKEN_HANDLES };
}

static void schedule(struct token *token, int64_t longest, void (*action)(void *token))
{
	world_schedule(&token->claim.host->machine, random_scale(longest / 64, longest), action, token);
}

/* NULL once it is lost. */
static const struct hold *hold_of(const struct token *token)
{
	FOR_EACH_HOLD(hold, token->claim.file)
		if (same_owner(&hold->claim, &token->claim))
			return hold;
	return NULL;
}

static void request(void *context);

/* An older server sees only a lock, and one that is taken again at once can starve a polling waiter. */
static bool is_needed_at_once(const struct token *token)
{
	if (tenures.pace == PACE_PROBE)
		return token->turns < PROBE_TURNS || !servers_any_old();
	return tenures.pace == PACE_WORK && token->is_greedy && tenures.grants < BUSY_GRANTS;
}

static void after_unlock(struct call *call)
{
	struct token *token = call->context;
	token->state = TOKEN_ABSENT;
	if (is_needed_at_once(token))
		request(token);
}

static void give_up_if_due(void *context)
{
	struct token *token = context;
	if (token->state != TOKEN_HELD || !token->must_go)
		return;
	token->state = TOKEN_UNLOCKING;
	struct claim claim = token->claim;
	claim.mode = MODE_NONE;
	struct call *call = call_new(CALL_UNLOCK, &claim, after_unlock, token);
	call->inner.published = PUBLISHED_ALL;
	freshness_publish(claim.host, claim.file, PUBLISHED_ALL, call_submit_later, call);
}

/* The hooks that lead here may not call back into the session. */
static void have_it_go(struct token *token)
{
	if (!token->must_go)
		schedule(token, MS(2), give_up_if_due);
	token->must_go = true;
}

static void use(const struct token *token)
{
	const struct hold *hold = hold_of(token);
	if (hold)
		freshness_write(hold);
}

static void after_refresh(void *context, bool worked)
{
	struct token *token = context;
	if (token->state != TOKEN_REFRESHING)
		return;
	token->state = TOKEN_HELD;
	token->must_go |= !worked;
	const struct hold *hold = hold_of(token);
	if (worked && hold && hold_standing(hold) == STANDING_SAFE) {
		TRACE(&token->claim.host->machine, "uses the token of %s", key_text(token->claim.file->key));
		if (!token->has_moved)
			freshness_check_grant(&token->claim);
		token->turns++;
		use(token);
	}
	give_up_if_due(token);
}

static bool is_in_servers_queue(const struct token *token)
{
	const struct call *wait = token->wait;
	return token->state == TOKEN_REQUESTED && wait->ended == NEVER && wait->inner.state.link &&
	       token->claim.host->drained_at > wait->began;
}

/* A host takes any number of turns under a delegation while the recall travels, so those do not count. */
static void check_none_starves(const struct token *granted)
{
	enum lock_mode delegation;
	session_file(granted->claim.host->session, granted->claim.file->key, &delegation);
	if (delegation)
		return;
	for (unsigned i = 0; i < host_count; i++)
		FOR_EACH_TOKEN(token, &hosts[i])
	if (is_in_servers_queue(token) && claims_conflict(&token->claim, &granted->claim))
		CHECK(++token->times_passed < MOST_TIMES_PASSED,
		      "starved: others keep taking the token of %s before %s", key_text(token->claim.file->key),
		      hosts[i].machine.name);
}

static void after_wait(struct call *call)
{
	struct token *token = call->context;
	if (call->result < 0) {
		token->state = TOKEN_ABSENT;
		if (tenures.pace == PACE_PROBE)
			schedule(token, MS(10), request);
		return;
	}
	tenures.grants++;
	token->state = TOKEN_REFRESHING;
	if (tenures.pace == PACE_PROBE)
		check_none_starves(token);
	if (freshness_has_refreshed(call->claim.host, call->refresh))
		after_refresh(token, true);
	else
		freshness_refresh(call->claim.host, after_refresh, token);
}

static void request(void *context)
{
	struct token *token = context;
	if (token->state != TOKEN_ABSENT)
		return;
	token->state = TOKEN_REQUESTED;
	token->must_go = false;
	token->has_moved = false;
	token->times_passed = 0;
	token->wait = call_new(CALL_LOCK, &token->claim, after_wait, token);
	token->wait->blocking = true;
	call_submit(token->wait);
}

/* The file's last close. */
static void abandon(struct token *token)
{
	if (token->state == TOKEN_REQUESTED)
		call_fail_soon(token->wait);
	have_it_go(token);
}

static void act(void *context)
{
	struct token *token = context;
	if (token->state == TOKEN_UNUSED || tenures.pace != PACE_WORK)
		return;
	if (token->state == TOKEN_ABSENT)
		request(token);
	else if (chance(10))
		abandon(token);
	else if (token->state == TOKEN_HELD)
		use(token);
	/* A schedule that has been busy for long slows down, so that none is dear. */
	schedule(token, tenures.grants > BUSY_GRANTS || chance(20) ? MS(4 * servers_longest_lease()) : tenures.think,
		 act);
}

void tokens_start(struct host *host)
{
	if (!host->uses_tokens)
		return;
	FOR_EACH_TOKEN(token, host)
	{
		struct file *file = &volume.files[random_below(files_used_by(host))];
		bool is_first = token == tenures.tokens[host->index];
		if (!is_first && chance(50))
			continue;
		uint64_t handle = ++tenures.handles;
		*token = (struct token){
			.claim = { .host = host,
				   .file = file->coherent ? file : volume.files,
				   .owner = handle,
				   .handle = handle,
				   .class = CLASS_TOKEN,
				   .mode = MODE_WRITE,
				   .cells = ALL_CELLS },
			.state = TOKEN_ABSENT,
			.is_greedy = chance(30),
		};
		schedule(token, tenures.think, tenures.pace == PACE_PROBE ? request : act);
	}
}

void tokens_stop(const struct host *host)
{
	FOR_EACH_TOKEN(token, host)
	token->state = TOKEN_UNUSED;
}

void tokens_set_pace(enum pace pace)
{
	tenures.pace = pace;
	for (unsigned i = 0; i < host_count; i++) {
		FOR_EACH_TOKEN(token, &hosts[i])
		{
			token->turns = 0;
			if (token->state != TOKEN_UNUSED && pace == PACE_LEAVE)
				abandon(token);
			else if (token->state != TOKEN_UNUSED && pace == PACE_PROBE)
				schedule(token, MS(10), request);
		}
	}
}

const char *tokens_missing(void)
{
	for (unsigned i = 0; i < host_count; i++) {
		FOR_EACH_TOKEN(token, &hosts[i])
		{
			bool is_kept = token->state == TOKEN_HELD && !token->must_go;
			if (tenures.pace == PACE_LEAVE && token->state > TOKEN_ABSENT)
				return "a token is never given up";
			if (tenures.pace == PACE_PROBE && token->state != TOKEN_UNUSED && !is_kept &&
			    token->turns < PROBE_TURNS)
				return "a wait for a token never ends";
		}
	}
	return NULL;
}

void tokens_move(const struct host *host, const struct moves *moves)
{
	FOR_EACH_TOKEN(token, host)
	{
		if (token->state == TOKEN_UNUSED || !moves->to[token->claim.file->index])
			continue;
		token->has_moved |= hold_of(token) != NULL;
		token->claim.file = moves->to[token->claim.file->index];
	}
}

static struct token *find(const struct host *host, uint64_t handle)
{
	FOR_EACH_TOKEN(token, host)
	if (token->state != TOKEN_UNUSED && token->claim.handle == handle)
		return token;
	return NULL;
}

void tokens_on_recall(void *context, uint64_t handle)
{
	const struct host *host = context;
	struct token *token = find(host, handle);
	TRACE(&host->machine, "is to give up token %" PRIu64, handle);
	CHECK(token && token->state != TOKEN_ABSENT, "a token that is not held was recalled");
	have_it_go(token);
}

bool tokens_on_loss(struct host *host, uint64_t handle)
{
	struct token *token = find(host, handle);
	if (token)
		have_it_go(token);
	return token != NULL;
}

void tokens_mind_doubt(struct host *host)
{
	FOR_EACH_TOKEN(token, host)
	if (token->state == TOKEN_HELD && !token->must_go &&
	    host_standing(host, token->claim.file->key, token->claim.handle) != STANDING_SAFE)
		have_it_go(token);
}
