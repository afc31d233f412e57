#include "lockclient/exchange.h"

#include "core/wire.h"
#include "lockclient/client.h"

#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void exchange_new_identity(void *context, uint64_t *ret_session, uint8_t ret_proof[PROOF_BYTES])
{
	randombytes_buf(ret_proof, PROOF_BYTES);
	*ret_session = wire_session_of(ret_proof);
}

int exchange_post(struct transport *transport, const char *address, const char *body, size_t length, int64_t timeout_ms,
		  struct reply **ret_reply, char error[ERROR_BYTES])
{
	if (!transport || !body)
		return explain(error, -ENOMEM, "out of memory");
	struct transport_request request = {
		.address = address, .path = WIRE_EXCHANGE_PATH, .body = body, .length = length, .timeout_ms = timeout_ms
	};
	struct transport_reply reply;
	int result = transport_post(transport, &request, &reply);
	if (result < 0)
		return explain(error, result, "%s", reply.error);
	char cause[WIRE_ERROR_BYTES] = "out of memory";
	result = wire_decode_reply(reply.body, reply.length, ret_reply, cause);
	if (result < 0)
		return explain(error, result, "%.200s does not answer as latchd does (%s); check the address and port",
			       address, cause);
	return 0;
}

static int ask_service(struct transport *transport, const char *address, int64_t timeout_ms, uint64_t *ret_service,
		       char error[ERROR_BYTES])
{
	struct request request = { .serial = 1 };
	exchange_new_identity(NULL, &request.session, request.proof);
	size_t length = 0;
	char *body = wire_encode_request(&request, &length);
	struct reply *reply = NULL;
	int result = exchange_post(transport, address, body, length, timeout_ms, &reply, error);
	free(body);
	if (result < 0)
		return result;
	*ret_service = reply->service;
	wire_free_reply(reply);
	if (*ret_service)
		return 0;
	return explain(error, -ECONNREFUSED, "the lock server at %.200s is still starting; see its log", address);
}

int lock_client_identify(const char *const *servers, size_t server_count, const struct transport_config *config,
			 int64_t timeout_ms, uint64_t *ret_service, char error[ERROR_BYTES])
{
	struct transport *transport = transport_new(config);
	int result = explain(error, -EINVAL, "no lock server is named");
	for (size_t i = 0; i < server_count && result < 0; i++)
		result = ask_service(transport, servers[i], timeout_ms, ret_service, error);
	transport_free(transport);
	return result;
}
