#include "fs/locks/unordered.h"

#include "core/text.h"
#include "fs/cache/pages.h"
#include "fs/locks/keys.h"
#include "support/clock.h"
#include "support/log.h"

enum { REPORT_INTERVAL_MS = 20 }; /* pages come one at a time */

void unordered_note_write_back(struct locks *locks, struct node *node)
{
	int64_t now_ms = clock_now_ms();
	if (locks->config->session.local || now_ms - node_locks_of(node)->reported_ms < REPORT_INTERVAL_MS)
		return;
	node_locks_of(node)->reported_ms = now_ms;
	char *key = NULL;
	char *path = node_volume_path(locks->tree, node);
	if (path && file_key_name(locks, node, &key) == 0) {
		char label[LIMIT_LABEL_BYTES + 1];
		text_escape(label, sizeof label, path);
		lock_client_note_write_back(locks->client, key, label, pages_of(node)->cached_ms);
	}
	free(key);
	free(path);
}

void unordered_explain(struct locks *locks, const char *key, const char *path, const char *host)
{
	pthread_mutex_lock(&locks->mutex);
	bool is_first = warned_is_first(&locks->warned_of_unordered, key);
	pthread_mutex_unlock(&locks->mutex);
	if (is_first)
		log_warning("%s may have lost data: this host and %s both store to it through shared mappings, with no "
			    "lock between them; add its name to the option coherent= on every host, or lock the file",
			    path ? path : key, host ? host : "another");
}
