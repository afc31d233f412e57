/* One look at the backing directory and the marker, past the backing's caches. It may block. */
#pragma once

#include "fs/backing/policy.h"
#include "fs/backing/root.h"
#include "fs/config.h"
#include "fs/health/report.h"

/* These leave `check` 0, and `marker_inode` too unless the state is HEALTH_OK. */
struct health_report probe_backing(const struct filesystem_config *config, const struct policy *policy);
struct health_report probe_directory(const struct filesystem_config *config, const struct policy *policy,
				     const struct root_directory *directory);
