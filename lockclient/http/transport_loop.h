/* Runs one libcurl transfer at a time, with a deadline and an abort. It does its own poll, because
 * curl_easy_perform makes several more system calls for each transfer. */
#pragma once

#include <curl/curl.h>
#include <stdbool.h>
#include <stdint.h>

struct transport_loop;

/* Returns NULL if memory or descriptors are short. */
struct transport_loop *transport_loop_new(void);
void transport_loop_free(struct transport_loop *loop);

/* Returns 0 or -ENOMEM. After a success, the transfer must be ended. */
int transport_loop_begin(struct transport_loop *loop, CURL *easy);
/* Returns 0 with libcurl's verdict, -ECANCELED, -ENOMEM, or -ETIMEDOUT, after which it may be called again. */
int transport_loop_run(struct transport_loop *loop, int64_t deadline_ms, CURLcode *ret_code);
/* The connection of a finished transfer stays open for the next. */
void transport_loop_end(struct transport_loop *loop, CURL *easy);

/* From any thread: ends this run and every later one. */
void transport_loop_abort(struct transport_loop *loop);
bool transport_loop_is_aborted(const struct transport_loop *loop);
