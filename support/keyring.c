#include "support/keyring.h"

#include "core/text.h"
#include "support/keyfile.h"
#include "support/path.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

/* A request's seal is "v1.KEYID.NONCE.MAC", and a reply's is "MAC", all in hex. */
#define SEAL_VERSION "v1."

enum {
	NONCE_BYTES = 12,
	MAC_BYTES = 32,
	KEY_ID_AT = sizeof SEAL_VERSION - 1,
	NONCE_AT = KEY_ID_AT + KEY_ID_DIGITS + 1,
	MAC_AT = NONCE_AT + 2 * NONCE_BYTES + 1,
};

struct keyring {
	pthread_mutex_t mutex; /* guards the rest */
	char path[PATH_MAX];   /* absolute, as a daemon leaves its directory */
	struct key_list list;
};

/* Constant after keyring_note_groups. */
static gid_t first_groups[NGROUPS_MAX];
static int first_group_count;

static void read_groups(void)
{
	first_group_count = getgroups(NGROUPS_MAX, first_groups); /* after a failure, none is trusted */
}

void keyring_note_groups(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, read_groups);
}

static bool is_trusted_group(gid_t group)
{
	keyring_note_groups();
	for (int i = 0; i < first_group_count; i++)
		if (first_groups[i] == group)
			return true;
	return group == 0 || group == getegid();
}

static int fail(int code, const char *path, const char *cause, char error[ERROR_BYTES])
{
	char shown[256];
	if (code == -ENOENT && strstr(path, KEY_FAMILY))
		return explain(error, code,
			       "a key was given in place of a key file's name: put it in a file, and name that");
	return explain(error, code, "key file %s: %.200s", text_escape(shown, sizeof shown, path), cause);
}

static int fail_errno(const char *path, char error[ERROR_BYTES])
{
	int code = errno;
	char buffer[128];
	return fail(-code, path, strerror_r(code, buffer, sizeof buffer), error);
}

/* Root may share a key with a program through a group, as Kubernetes does with fsGroup. Any other owner can do with
 * mode 0600, and may well be in a group that has every user. Returns why the group may not read the file, or NULL. */
static const char *group_fault(int fd, const char *path, const struct stat *status)
{
	static const char credentials[] = "/run/credentials/";
	/* systemd shares a credential with its service through an ACL, which shows as the group's read bit. */
	if (strncmp(path, credentials, sizeof credentials - 1) == 0)
		return NULL;
	if (status->st_uid != 0)
		return "its group can read it: run chmod 600 on it, or chown root if the group is meant to";
	if (fgetxattr(fd, "system.posix_acl_access", NULL, 0) > 0)
		return "other users can read it through an ACL: run chmod 600 on it";
	if (!is_trusted_group(status->st_gid))
		return "a group that this program is not in can read it: run chmod 600 on it";
	return NULL;
}

static int check_file(int fd, const char *path, char error[ERROR_BYTES])
{
	struct stat status;
	if (fstat(fd, &status) < 0)
		return fail_errno(path, error);
	if (!S_ISREG(status.st_mode))
		return fail(-EINVAL, path, "it is not a regular file", error);
	if (status.st_mode & S_IROTH)
		return fail(-EPERM, path,
			    "other users can read it: run chmod 600 on it or, for a Kubernetes Secret, set "
			    "defaultMode: 0440",
			    error);
	if (status.st_mode & (S_IWGRP | S_IWOTH))
		return fail(-EPERM, path, "other users can write to it: run chmod 600 on it", error);
	const char *fault = status.st_mode & S_IRGRP ? group_fault(fd, path, &status) : NULL;
	return fault ? fail(-EPERM, path, fault, error) : 0;
}

static int read_keys(int fd, const char *path, struct key_list *ret_list, char error[ERROR_BYTES])
{
	char text[KEYFILE_MAX_BYTES + 1], cause[ERROR_BYTES];
	size_t length = 0;
	ssize_t got;
	while ((got = TEMP_FAILURE_RETRY(read(fd, text + length, sizeof text - length))) > 0)
		length += (size_t)got;
	int r = 0;
	if (got < 0)
		r = fail_errno(path, error);
	else if (length > KEYFILE_MAX_BYTES)
		r = fail(-EFBIG, path, "it is over 16 KiB, which is too large for a key file", error);
	else if (keyfile_parse(text, length, ret_list, cause) < 0)
		r = fail(-EINVAL, path, cause, error);
	sodium_memzero(text, length);
	return r;
}

int keyring_reload(struct keyring *keys, char error[ERROR_BYTES])
{
	char path[PATH_MAX];
	pthread_mutex_lock(&keys->mutex);
	memcpy(path, keys->path, sizeof path);
	pthread_mutex_unlock(&keys->mutex);
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
	if (fd < 0)
		return fail_errno(path, error);
	struct key_list list = { 0 };
	int r = check_file(fd, path, error);
	if (r == 0)
		r = read_keys(fd, path, &list, error);
	close(fd);
	pthread_mutex_lock(&keys->mutex);
	if (r == 0 && strcmp(path, keys->path) == 0) /* or keyring_replace came between */
		keys->list = list;
	pthread_mutex_unlock(&keys->mutex);
	sodium_memzero(&list, sizeof list);
	return r;
}

void keyring_replace(struct keyring *keys, struct keyring *successor)
{
	pthread_mutex_lock(&keys->mutex);
	memcpy(keys->path, successor->path, sizeof keys->path);
	keys->list = successor->list;
	pthread_mutex_unlock(&keys->mutex);
	keyring_free(successor);
}

void keyring_signing_id(struct keyring *keys, char ret_id[KEY_ID_DIGITS + 1])
{
	pthread_mutex_lock(&keys->mutex);
	memcpy(ret_id, keys->list.keys[0].id, KEY_ID_DIGITS + 1);
	pthread_mutex_unlock(&keys->mutex);
}

int keyring_open(const char *path, struct keyring **ret_keys, char error[ERROR_BYTES])
{
	if (sodium_init() < 0)
		return fail(-EIO, path, "libsodium cannot start", error);
	struct keyring *keys = malloc(sizeof *keys);
	if (!keys)
		return fail_errno(path, error);
	*keys = (struct keyring){ .mutex = PTHREAD_MUTEX_INITIALIZER };
	keyring_note_groups();
	/* Symbolic links stay in the path, so that a reload follows one that was repointed. */
	int r = path_make_absolute(path, keys->path);
	r = r < 0 ? fail(r, path, strerror(-r), error) : keyring_reload(keys, error);
	if (r < 0)
		keyring_free(keys);
	else
		*ret_keys = keys;
	return r;
}

void keyring_free(struct keyring *keys)
{
	if (!keys)
		return;
	sodium_memzero(&keys->list, sizeof keys->list);
	pthread_mutex_destroy(&keys->mutex);
	free(keys);
}

static int write_new_key(int fd, const char *path, char error[ERROR_BYTES])
{
	unsigned char secret[KEY_SECRET_BYTES];
	char line[KEY_LINE_BYTES];
	randombytes_buf(secret, sizeof secret);
	keyfile_format(secret, line);
	bool written = fchmod(fd, 0600) == 0 && dprintf(fd, "%s", line) == (int)strlen(line) && fsync(fd) == 0;
	int r = written ? 0 : fail_errno(path, error);
	sodium_memzero(secret, sizeof secret);
	sodium_memzero(line, sizeof line);
	return r;
}

int keyring_generate(const char *path, char error[ERROR_BYTES])
{
	if (sodium_init() < 0)
		return fail(-EIO, path, "libsodium cannot start", error);
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0 && errno == EEXIST)
		return fail(-EEXIST, path, "it already exists, and is never overwritten: choose another name", error);
	if (fd < 0)
		return fail_errno(path, error);
	int r = write_new_key(fd, path, error);
	if (close(fd) < 0 && r == 0)
		r = fail_errno(path, error);
	if (r < 0)
		unlink(path);
	return r;
}

/* Keyed BLAKE2b. No preamble of a request starts like that of a reply, and `name` ends in its NUL. */
static void authenticate(const unsigned char key[KEY_SECRET_BYTES], const void *preamble, size_t preamble_length,
			 const char *name, const char *body, size_t length, unsigned char ret_mac[MAC_BYTES])
{
	crypto_generichash_state state;
	crypto_generichash_init(&state, key, KEY_SECRET_BYTES, MAC_BYTES);
	crypto_generichash_update(&state, preamble, preamble_length);
	crypto_generichash_update(&state, (const unsigned char *)name, strlen(name) + 1);
	if (length)
		crypto_generichash_update(&state, (const unsigned char *)body, length);
	crypto_generichash_final(&state, ret_mac, MAC_BYTES);
}

/* Appends the MAC to the first MAC_AT bytes of `seal`. It covers the nonce, so it can bind the reply. */
static void complete_seal(const char *path, const char *body, size_t length, struct seal_context *context,
			  char seal[SEAL_BYTES])
{
	authenticate(context->key, seal, MAC_AT, path, body, length, context->binding);
	sodium_bin2hex(seal + MAC_AT, SEAL_BYTES - MAC_AT, context->binding, MAC_BYTES);
}

static bool same_seal(const char *expected, const char *seal)
{
	return seal && strlen(seal) == strlen(expected) && sodium_memcmp(expected, seal, strlen(expected)) == 0;
}

void seal_request(struct keyring *keys, const char *path, const char *body, size_t length,
		  struct seal_context *ret_context, char ret_seal[SEAL_BYTES])
{
	unsigned char nonce[NONCE_BYTES];
	randombytes_buf(nonce, sizeof nonce);
	pthread_mutex_lock(&keys->mutex);
	memcpy(ret_context->key, keys->list.keys[0].secret, KEY_SECRET_BYTES);
	stpcpy(stpcpy(ret_seal, SEAL_VERSION), keys->list.keys[0].id);
	pthread_mutex_unlock(&keys->mutex);
	sodium_bin2hex(ret_seal + NONCE_AT, SEAL_BYTES - NONCE_AT, nonce, sizeof nonce);
	ret_seal[NONCE_AT - 1] = ret_seal[MAC_AT - 1] = '.';
	complete_seal(path, body, length, ret_context, ret_seal);
}

static bool find_secret(struct keyring *keys, const char *id, unsigned char ret_secret[KEY_SECRET_BYTES])
{
	bool found = false;
	pthread_mutex_lock(&keys->mutex);
	for (size_t i = 0; i < keys->list.count && !found; i++) {
		found = memcmp(keys->list.keys[i].id, id, KEY_ID_DIGITS) == 0;
		if (found)
			memcpy(ret_secret, keys->list.keys[i].secret, KEY_SECRET_BYTES);
	}
	pthread_mutex_unlock(&keys->mutex);
	return found;
}

bool seal_check_request(struct keyring *keys, const char *path, const char *body, size_t length, const char *seal,
			struct seal_context *ret_context)
{
	struct seal_context context;
	if (!seal || strlen(seal) != MAC_AT + 2 * MAC_BYTES || memcmp(seal, SEAL_VERSION, KEY_ID_AT) != 0 ||
	    !find_secret(keys, seal + KEY_ID_AT, context.key))
		return false;
	char expected[SEAL_BYTES];
	memcpy(expected, seal, MAC_AT);
	complete_seal(path, body, length, &context, expected);
	if (!same_seal(expected, seal))
		return false;
	*ret_context = context;
	return true;
}

void seal_reply(const struct seal_context *context, unsigned status, const char *body, size_t length,
		char ret_seal[SEAL_BYTES])
{
	unsigned char preamble[3 + MAC_BYTES] = { 'r', status >> 8 & 0xff, status & 0xff }, mac[MAC_BYTES];
	memcpy(preamble + 3, context->binding, MAC_BYTES);
	authenticate(context->key, preamble, sizeof preamble, "", body, length, mac);
	sodium_bin2hex(ret_seal, SEAL_BYTES, mac, sizeof mac);
}

bool seal_check_reply(const struct seal_context *context, unsigned status, const char *body, size_t length,
		      const char *seal)
{
	char expected[SEAL_BYTES];
	seal_reply(context, status, body, length, expected);
	return same_seal(expected, seal);
}
