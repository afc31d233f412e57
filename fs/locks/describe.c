#include "fs/locks/describe.h"

#include "core/container_of.h"
#include "core/text.h"
#include "fs/locks/heir.h"
#include "fs/locks/holders.h"

#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

enum { MOST_USERS = 1000, MOST_HEIR_SEARCHES = 32, PASSWD_BYTES = 4096 };

struct users {
	struct lock_user list[MOST_USERS]; /* each key is a copy, to free */
	size_t count;
	unsigned heir_searches;
};

static bool add_user(void *context, const struct lock_user *user)
{
	struct users *users = context;
	char *key = strdup(user->key);
	if (!key)
		return false;
	users->list[users->count] = *user;
	users->list[users->count++].key = key;
	return users->count < MOST_USERS;
}

/* Returns how many bytes it has read, and ends them with a NUL. */
static size_t read_proc_file(int32_t pid, const char *name, char *out, size_t size)
{
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? -1 : read(fd, out, size - 1);
	if (fd >= 0)
		close(fd);
	length = length < 0 ? 0 : length;
	out[length] = '\0';
	return length;
}

static void find_command_line(int32_t pid, char out[LIMIT_LABEL_BYTES + 1])
{
	char words[LIMIT_LABEL_BYTES + 1];
	size_t length = read_proc_file(pid, "cmdline", words, sizeof words);
	while (length > 0 && words[length - 1] == '\0')
		length--;
	for (size_t i = 0; i < length; i++)
		if (words[i] == '\0')
			words[i] = ' ';
	text_escape(out, LIMIT_LABEL_BYTES + 1, words);
}

/* Its name, or else its number. */
static void find_user(int32_t pid, char out[LIMIT_LABEL_BYTES + 1])
{
	static const char field[] = "\nUid:";
	char status[1024], buffer[PASSWD_BYTES];
	read_proc_file(pid, "status", status, sizeof status);
	const char *line = strstr(status, field);
	out[0] = '\0';
	if (!line)
		return;
	uid_t uid = strtoul(line + strlen(field), NULL, 10);
	struct passwd entry, *found = NULL;
	if (getpwuid_r(uid, &entry, buffer, sizeof buffer, &found) == 0 && found)
		text_escape(out, LIMIT_LABEL_BYTES + 1, found->pw_name);
	else
		snprintf(out, LIMIT_LABEL_BYTES + 1, "%u", uid);
}

/* Returns a new reference, or NULL if the file has been closed since. */
static struct handle *find_handle(struct locks *locks, uint64_t id)
{
	pthread_mutex_lock(&locks->mutex);
	struct holder *holder = holder_find(locks, id);
	struct handle *handle = holder ? holder->handle : NULL;
	if (handle)
		handle_ref(handle);
	pthread_mutex_unlock(&locks->mutex);
	return handle;
}

/* Returns 0 if there is no telling. Each search reads all of /proc, so there are only so many. */
static int32_t find_process(struct locks *locks, struct users *users, const struct lock_user *user,
			    struct handle *handle)
{
	bool is_waiting = user->lock.mode != MODE_NONE;
	if (is_waiting || heir_is_taker(locks, handle, user->pid))
		return user->pid;
	return users->heir_searches++ < MOST_HEIR_SEARCHES ? heir_find(locks, handle) : 0;
}

static void describe_user(struct locks *locks, struct users *users, const struct lock_user *user)
{
	struct handle *handle = user->pid > 0 ? find_handle(locks, user->handle) : NULL;
	int32_t pid = handle ? find_process(locks, users, user, handle) : 0;
	handle_unref(locks->tree, handle);
	if (pid <= 0)
		return;
	struct label_buffer known;
	char name[COMMAND_BYTES], who[LIMIT_LABEL_BYTES + 1], command_line[LIMIT_LABEL_BYTES + 1];
	holder_describe(locks, user->handle, pid, &known);
	process_command(pid, name, sizeof name);
	text_escape(known.command, sizeof known.command, name);
	find_user(pid, who);
	find_command_line(pid, command_line);
	struct lock_label label = {
		.pid = pid,
		.command = known.command,
		.path = known.path,
		.user = who,
		.command_line = command_line,
	};
	if (*who) /* or it has just ended */
		lock_client_describe(locks->client, user, &label);
}

/* With no memory the questions stay open, and the listing does without after a moment. */
static void describe_all(struct locks *locks)
{
	struct users *users = calloc(1, sizeof *users);
	if (users && lock_client_begin_descriptions(locks->client, add_user, users)) {
		for (size_t i = 0; i < users->count; i++) {
			describe_user(locks, users, &users->list[i]);
			free((char *)users->list[i].key);
		}
		lock_client_end_descriptions(locks->client);
	}
	free(users);
}

/* One job serves all the questions, also those that come meanwhile. */
static void run(struct job *job)
{
	struct locks *locks = CONTAINER_OF(job, struct locks, describe_job);
	unsigned served;
	do {
		served = locks->describe_wishes;
		describe_all(locks);
	} while (atomic_fetch_sub(&locks->describe_wishes, served) > served);
}

void describe_soon(struct locks *locks)
{
	bool has_job = locks->describe_wishes++ > 0;
	if (has_job)
		return;
	locks->describe_job.run = run;
	pool_add(locks->cache->setup.pool, &locks->describe_job);
}
