/* The faults that a test has asked for. Each command is one line, and its answer is one number.
 *
 *   hang 0 CALL PATH       such calls wait until the fault is lifted; answers the fault's number
 *   delay MS CALL PATH     they wait that long, or until it is lifted
 *   fail ERRNO CALL PATH   they fail, and do nothing
 *   met NUMBER             answers how many calls have met that fault
 *   lift NUMBER            answers the same
 *   ignore-case            from now on names do, as in spelling.h; answers 0
 *
 * CALL and PATH are patterns for fnmatch(3). PATH starts with "/", which stands for the served directory, and is the
 * file's name at the time of the call. A bad command is answered with -1.
 */
#pragma once

#include <stdio.h>

/* `root` is the served directory. Returns 0 or -errno. */
int faults_init(int root);

/* Obeys commands until they end, and then lifts every fault. */
void faults_serve(FILE *commands, FILE *answers);

/* Waits, if a fault says so, and returns 0 or the errno to fail with. The file is `fd`, or `name` in that directory. */
int faults_meet(const char *call, int fd, const char *name);
