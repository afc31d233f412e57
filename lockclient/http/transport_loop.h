/* Runs one libcurl transfer at a time, with a deadline and an abort. It does its own poll, because
 * curl_easy_perform makes several more system calls for each transfer. */
#pragma once

#include <curl/curl.h>
#include <stdint.h>

struct transport_loop;

/* Returns NULL if memory or descriptors are short. */
struct transport_loop *transport_loop_new(void);
void transport_loop_free(struct transport_loop *loop);

/* Returns 0 with libcurl's verdict, -ETIMEDOUT, -ECANCELED or -ENOMEM. The connection stays open for the next run. */
int transport_loop_run(struct transport_loop *loop, CURL *easy, int64_t timeout_ms, CURLcode *ret_code);

/* From any thread: ends this run and every later one. */
void transport_loop_abort(struct transport_loop *loop);
