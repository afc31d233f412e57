/* latchctl doctor: whether a directory is fit to be a backing, and whether two mounts keep the promises. */
#pragma once

#include "server/ctl/options.h"

/* Examines the one or two directories that follow the command's name, and prints the report. */
enum exit_status command_doctor(const struct ctl_options *options);
