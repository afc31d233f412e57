/* A backing for tests: it shows a directory with no caching, and hangs, delays or fails calls on command.
 *
 *   faultfs DIRECTORY MOUNTPOINT
 *
 * Commands come on standard input; faults.h lists them. It runs until it is unmounted or killed.
 */
#include "tests/faultfs/faults.h"
#include "tests/faultfs/nodes.h"
#include "tests/faultfs/operations.h"

#include <err.h>
#include <linux/fuse.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/uio.h>
#include <unistd.h>

/* Each hung call keeps a thread, and a hung RELEASE keeps its place in the kernel's background queue too. */
enum { MOST_HUNG_CALLS = 4096 };

static _Thread_local bool answering_init;

static void on_init(void *context, struct fuse_conn_info *connection)
{
	connection->max_background = MOST_HUNG_CALLS;
	answering_init = true;
}

/* Without this flag the kernel sends one LOOKUP or READDIR at a time in each directory. libfuse 3.14 never sets it. */
static ssize_t send_reply(int fd, struct iovec *parts, int count, void *context)
{
	if (answering_init && count == 2)
		((struct fuse_init_out *)parts[1].iov_base)->flags |= FUSE_PARALLEL_DIROPS;
	answering_init = false;
	return writev(fd, parts, count);
}

static ssize_t receive(int fd, void *buffer, size_t size, void *context)
{
	return read(fd, buffer, size);
}

static void *serve_commands(void *context)
{
	faults_serve(stdin, stdout);
	return NULL;
}

static struct fuse_session *mount_on(char *program, const char *mountpoint)
{
	static const struct fuse_custom_io io = { .writev = send_reply, .read = receive };
	struct fuse_lowlevel_ops operations = passthrough_operations;
	operations.init = on_init;
	struct fuse_args arguments = FUSE_ARGS_INIT(1, &program);
	struct fuse_session *session = fuse_session_new(&arguments, &operations, sizeof operations, NULL);
	if (!session || fuse_session_mount(session, mountpoint) != 0)
		errx(1, "cannot mount on %s", mountpoint);
	if (fuse_session_custom_io(session, &io, fuse_session_fd(session)) != 0)
		errx(1, "cannot take over the replies");
	return session;
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: faultfs DIRECTORY MOUNTPOINT");
	int root = open(argv[1], O_PATH | O_DIRECTORY);
	if (root < 0 || faults_init(root) < 0)
		err(1, "cannot use %s", argv[1]);
	nodes_init(root);
	umask(0); /* the kernel has applied the caller's */

	struct fuse_session *session = mount_on(argv[0], argv[2]);
	struct fuse_loop_config *config = fuse_loop_cfg_create();
	pthread_t commands;
	if (!config || pthread_create(&commands, NULL, serve_commands, NULL) != 0)
		errx(1, "out of memory");
	fuse_loop_cfg_set_max_threads(config, MOST_HUNG_CALLS);
	/* exit() would wait for the lock on stdin, which the other thread holds. */
	_exit(fuse_session_loop_mt(session, config) != 0);
}
