/* A refresh waits in the kernel for requests that other threads serve. If the daemon is killed meanwhile, that thread
 * cannot die, so /dev/fuse stays open and the mount hangs where it should fail. A small child process prevents this: it
 * aborts the connection when the daemon's main thread ends. */
#pragma once

#include <sys/types.h>

struct undertaker {
	pid_t pid; /* 0 if there is none */
	int lifeline;
};

/* On the main thread, once it has mounted. Returns 0, or -errno if the connection's abort file cannot be had. */
int undertaker_start(struct undertaker *undertaker, const char *mountpoint);
/* After the unmount. */
void undertaker_dismiss(struct undertaker *undertaker);
