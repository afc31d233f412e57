#include "fs/backing/root.h"

#include "fs/backing/attributes.h"
#include "support/syscall.h"

#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static int describe(struct root_directory *directory, const char *volume_root)
{
	struct attributes attributes;
	int r = attributes_read(directory->fd, "", AT_STATX_SYNC_AS_STAT, false, &attributes);
	if (r < 0)
		return r;
	directory->device = attributes.stat.st_dev;
	directory->volume_fd = or_errno(open(*volume_root ? volume_root : "/", O_PATH | O_DIRECTORY | O_CLOEXEC));
	return directory->volume_fd < 0 ? directory->volume_fd : 0;
}

int root_directory_new(int fd, const char *volume_root, struct root_directory **ret_directory)
{
	assert(fd >= 0);
	struct root_directory *directory = malloc(sizeof *directory);
	if (!directory) {
		close(fd);
		return -ENOMEM;
	}
	*directory = (struct root_directory){ .fd = fd, .volume_fd = -1, .references = 1 };
	int r = describe(directory, volume_root);
	if (r < 0) {
		root_directory_unref(directory);
		return r;
	}
	*ret_directory = directory;
	return 0;
}

void root_directory_unref(struct root_directory *directory)
{
	if (!directory || --directory->references > 0)
		return;
	close(directory->fd);
	if (directory->volume_fd >= 0)
		close(directory->volume_fd);
	free(directory);
}

void backing_root_init(struct backing_root *root, struct root_directory *directory)
{
	*root = (struct backing_root){
		.first_device = directory->device,
		.device = directory->device,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.current = directory,
	};
}

void backing_root_replace(struct backing_root *root, struct root_directory *directory)
{
	pthread_mutex_lock(&root->mutex);
	struct root_directory *old = root->current;
	root->current = directory;
	if (directory) {
		root->device = directory->device;
		root->epoch++;
	}
	pthread_mutex_unlock(&root->mutex);
	root_directory_unref(old);
}

void backing_root_let_go(struct backing_root *root)
{
	backing_root_replace(root, NULL);
}

struct root_directory *backing_root_get(struct backing_root *root)
{
	pthread_mutex_lock(&root->mutex);
	struct root_directory *directory = root->current;
	if (directory)
		directory->references++;
	pthread_mutex_unlock(&root->mutex);
	return directory;
}

/* The two numbers change places, as the first may since have gone to a file system that is mounted below. */
dev_t backing_root_steady_device(const struct backing_root *root, dev_t device)
{
	dev_t latest = root->device;
	if (device == latest)
		return root->first_device;
	return device == root->first_device ? latest : device;
}
