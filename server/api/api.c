#include "server/api/api.h"

#include "support/clock.h"

const char *api_state(const struct api *api)
{
	if (api->draining)
		return "draining";
	if (authority_is_granting(api->authority, clock_now_ms()))
		return "granting";
	if (authority_recovering_slots(api->authority))
		return "recovering";
	return authority_owned_slots(api->authority) ? "unconfirmed" : "starting";
}
