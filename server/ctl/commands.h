/* The commands that talk to a service. `operand` is evict's HOST, and NULL for the others. */
#pragma once

#include "server/ctl/service.h"

/* It opens the service itself, as it has a verdict also on a mount that does not answer. */
enum exit_status command_status(const struct ctl_options *options);

enum exit_status command_locks(struct service *service, const char *operand);
enum exit_status command_sessions(struct service *service, const char *operand);
enum exit_status command_evict(struct service *service, const char *operand);
enum exit_status command_drain(struct service *service, const char *operand);
