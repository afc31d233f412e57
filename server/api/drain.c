#include "server/api/drain.h"

#include "support/log.h"

#include <assert.h>
#include <microhttpd.h>

int drain_begin(struct api *api, char error[ERROR_BYTES])
{
	if (api->draining)
		return 0;
	int r = api->store->ops->drain(api->store, error);
	if (r < 0)
		return r;
	api->draining = true;
	log_info("draining: handing every slot to the other members");
	return 0;
}

/* `failure` is NULL after a success. */
static void end_drain(struct api *api, const char *failure)
{
	struct call *call = api->drain_call;
	api->drain_call = NULL;
	api->draining = false;
	if (!call)
		return;
	if (failure)
		http_refuse(call, MHD_HTTP_CONFLICT, "%s", failure);
	else
		http_answer_json(call, MHD_HTTP_OK, json_pack("{sb}", "drained", true));
}

bool drain_advance(struct api *api)
{
	assert(api->draining);
	if (api->store->ops->is_drained(api->store)) {
		log_info("drained: the other members have every slot");
		end_drain(api, NULL);
		return true;
	}
	char error[ERROR_BYTES];
	if (api->store->ops->drain(api->store, error) < 0) {
		log_warning("the drain has failed: %s", error);
		end_drain(api, error);
	}
	return false;
}

void drain_abandon(struct api *api)
{
	end_drain(api, "the server was stopped before the drain had finished");
}
