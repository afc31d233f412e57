#include "server/ctl/server_metrics.h"

#include <stdlib.h>
#include <string.h>

/* `label` is a newline, the metric's name and a space. */
static uint64_t sample_of(const char *text, const char *label)
{
	const char *line = strstr(text, label);
	return line ? strtoull(line + strlen(label), NULL, 10) : 0;
}

struct server_metrics metrics_fetch(const struct service *service, const char *address)
{
	struct server_metrics metrics = { 0 };
	struct transport_config config = service->config;
	config.keys = NULL; /* the route takes no key, and its reply has no seal */
	struct transport *transport = transport_new(&config);
	if (!transport)
		return metrics;
	struct transport_request request = { address, "/metrics", NULL, 0, service->options->timeout_ms, NULL };
	struct transport_reply reply;
	char *text = transport_post(transport, &request, &reply) == 0 ? strndup(reply.body, reply.length) : NULL;
	if (text) {
		metrics.state_unwritable = sample_of(text, "\nlatchd_state_unwritable ");
		metrics.foreign_requests = sample_of(text, "\nlatchd_foreign_requests_total ");
		metrics.joins = sample_of(text, "\nlatchd_joins_total ");
	}
	free(text);
	transport_free(transport);
	return metrics;
}
