/* The commands that talk to a service or a mount. `operand` is evict's HOST, and NULL for the others. */
#pragma once

#include "server/ctl/search.h"

/* These find what they need themselves, as they have an answer also for a mount that gives none. */
enum exit_status command_status(const struct ctl_options *options);
enum exit_status command_metrics(const struct ctl_options *options);

enum exit_status command_locks(struct services *services, const char *operand);
enum exit_status command_sessions(struct services *services, const char *operand);
enum exit_status command_evict(struct services *services, const char *operand);
enum exit_status command_drain(struct services *services, const char *operand);
