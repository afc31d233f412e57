#include "server/store/cluster/roster.h"

#include "core/hash.h"

#include <errno.h>
#include <stdlib.h>
#include <utlist.h>

struct roster_step {
	enum roster_action action;
	bool asked; /* the read in flight started after it was taken */
	struct roster_step *next;
};

struct roster_job {
	uint64_t session;
	struct roster_step *steps; /* oldest first; only that one is worked on */
	UT_hash_handle hh;
};

static void drop_step(struct roster_job *job)
{
	struct roster_step *step = job->steps;
	job->steps = step->next;
	free(step);
}

static void drop_job(struct roster *roster, struct roster_job *job)
{
	while (job->steps)
		drop_step(job);
	HASH_DEL(roster->jobs, job);
	free(job);
}

void roster_drop_tasks(struct roster *roster)
{
	while (roster->jobs)
		drop_job(roster, roster->jobs);
}

void roster_clear(struct roster *roster)
{
	roster_drop_tasks(roster);
	for (unsigned i = 0; i < BUCKET_COUNT; i++)
		bucket_clear(&roster->buckets[i]);
}

static struct roster_job *job_of(struct roster *roster, uint64_t session)
{
	struct roster_job *job;
	HASH_FIND(hh, roster->jobs, &session, sizeof session, job);
	if (job)
		return job;
	job = calloc(1, sizeof *job);
	if (!job)
		return NULL;
	job->session = session;
	HASH_ADD(hh, roster->jobs, session, sizeof session, job);
	if (HASH_ADDED(job))
		return job;
	free(job);
	return NULL;
}

int roster_take_tasks(struct roster *roster, struct authority *authority)
{
	struct roster_task task;
	while (authority_next_task(authority, &task)) {
		struct roster_step *step = calloc(1, sizeof *step);
		struct roster_job *job = step ? job_of(roster, task.session) : NULL;
		if (!job) {
			free(step);
			return -ENOMEM;
		}
		step->action = task.action;
		LL_APPEND(job->steps, step);
	}
	return 0;
}

void roster_ask(struct roster *roster)
{
	for (struct roster_job *job = roster->jobs; job; job = job->hh.next)
		job->steps->asked = true;
}

static enum roster_state state_of(const struct roster *roster, uint64_t session)
{
	return bucket_get(&roster->buckets[bucket_of(session)], session);
}

static enum roster_state outcome(enum roster_action action, enum roster_state state)
{
	if (action == ROSTER_ENROL && state == ROSTER_ABSENT)
		return ROSTER_LISTED;
	if (action == ROSTER_REVOKE && state == ROSTER_LISTED)
		return ROSTER_REVOKED;
	return action == ROSTER_FORGET ? ROSTER_ABSENT : state;
}

struct bucket *roster_edit(const struct roster *roster, struct cluster_records *writes, uint64_t session)
{
	unsigned index = bucket_of(session);
	if (!(writes->has_buckets & BUCKET_BIT(index)) &&
	    bucket_copy(&writes->buckets[index], &roster->buckets[index]) < 0)
		return NULL;
	writes->has_buckets |= BUCKET_BIT(index);
	return &writes->buckets[index];
}

void roster_propose(const struct roster *roster, struct cluster_records *writes)
{
	for (const struct roster_job *job = roster->jobs; job; job = job->hh.next) {
		enum roster_state state = state_of(roster, job->session), wanted = outcome(job->steps->action, state);
		if (wanted == state)
			continue;
		struct bucket *bucket = roster_edit(roster, writes, job->session);
		if (!bucket || bucket_set(bucket, job->session, wanted) < 0)
			return;
	}
}

/* A session may have come and gone through other members while its enrolment waited here. It must stay gone. */
static void disarm_late_enrolments(struct roster *roster, const struct cluster_records *records)
{
	for (struct roster_job *job = roster->jobs; job; job = job->hh.next) {
		unsigned index = bucket_of(job->session);
		if (!(records->has_buckets & BUCKET_BIT(index)) ||
		    !bucket_may_have_removed(&roster->buckets[index], &records->buckets[index], job->session))
			continue;
		for (struct roster_step *step = job->steps; step; step = step->next)
			if (step->action == ROSTER_ENROL)
				step->action = ROSTER_CHECK;
	}
}

static int report_changes(const struct bucket *before, const struct bucket *after, struct authority *authority,
			  int64_t now)
{
	int r = 0;
	for (size_t i = 0; i < before->count && r == 0; i++)
		if (bucket_get(after, before->entries[i].session) == ROSTER_ABSENT)
			r = authority_roster(authority, before->entries[i].session, ROSTER_ABSENT, now);
	for (size_t i = 0; i < after->count && r == 0; i++)
		if (bucket_get(before, after->entries[i].session) != after->entries[i].state)
			r = authority_roster(authority, after->entries[i].session, after->entries[i].state, now);
	return r;
}

/* `before` has the buckets that were just replaced. A task whose entry changed there has had its report. */
static int finish_tasks(struct roster *roster, const struct cluster_records *before, struct authority *authority,
			int64_t now)
{
	struct roster_job *job, *next;
	HASH_ITER(hh, roster->jobs, job, next) {
		unsigned index = bucket_of(job->session);
		enum roster_state state = state_of(roster, job->session);
		if (!job->steps->asked || outcome(job->steps->action, state) != state)
			continue;
		bool reported = (before->has_buckets & BUCKET_BIT(index)) &&
				bucket_get(&before->buckets[index], job->session) != state;
		if (!reported && authority_roster(authority, job->session, state, now) < 0)
			return -ENOMEM;
		drop_step(job);
		if (!job->steps)
			drop_job(roster, job);
	}
	return 0;
}

int roster_update(struct roster *roster, struct cluster_records *records, struct authority *authority, int64_t now)
{
	int r = 0;
	disarm_late_enrolments(roster, records);
	for (unsigned i = 0; i < BUCKET_COUNT; i++) {
		if (!(records->has_buckets & BUCKET_BIT(i)))
			continue;
		struct bucket before = roster->buckets[i];
		roster->buckets[i] = records->buckets[i];
		records->buckets[i] = before;
		if (authority && r == 0)
			r = report_changes(&before, &roster->buckets[i], authority, now);
	}
	return authority && r == 0 ? finish_tasks(roster, records, authority, now) : r;
}

int roster_report_all(const struct roster *roster, struct authority *authority, int64_t now)
{
	int r = 0;
	for (unsigned i = 0; i < BUCKET_COUNT && r == 0; i++)
		r = report_changes(&(struct bucket){ 0 }, &roster->buckets[i], authority, now);
	return r;
}
