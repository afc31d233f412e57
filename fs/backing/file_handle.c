#include "fs/backing/file_handle.h"

#include <errno.h>
#include <sodium.h>

int file_handle_read(int fd, const char *name, struct any_file_handle *ret_handle)
{
	struct file_handle *handle = file_handle_of(ret_handle);
	handle->handle_bytes = MAX_HANDLE_SZ;
	int mount_id;
	if (name_to_handle_at(fd, name, handle, &mount_id, AT_EMPTY_PATH) == 0)
		return 0;
	/* A container's seccomp filter gives ENOSYS or EPERM. */
	return errno == EOVERFLOW || errno == ENOSYS || errno == EPERM ? -EOPNOTSUPP : -errno;
}

int file_handle_hash(int fd, uint64_t *ret_hash)
{
	static const unsigned char key[crypto_shorthash_KEYBYTES];
	*ret_hash = 0;
	struct any_file_handle found;
	int r = file_handle_read(fd, "", &found);
	if (r < 0)
		return r == -EOPNOTSUPP ? 0 : r;
	const struct file_handle *handle = file_handle_of(&found);
	crypto_shorthash((unsigned char *)ret_hash, handle->f_handle, handle->handle_bytes, key);
	return 0;
}
