#include "tests/bench/player.h"

#include "core/wire.h"

#include <curl/curl.h>
#include <err.h>
#include <stdio.h>
#include <string.h>

enum { WAIT_MS = 1000, TIMEOUT_MS = 60000 };

struct connection {
	CURL *easy;
	CURLSH *share; /* keeps its socket from the others */
	struct recording *row;
	size_t answered;
};

struct player {
	CURLM *multi;
	struct connection connections[PLAYER_CONNECTIONS];
	size_t finished; /* connections */
};

static size_t on_body(char *piece, size_t one, size_t length, void *context)
{
	struct connection *connection = context;
	struct recording *recording = &connection->row[connection->answered];
	if (length > PLAYER_REPLY_BYTES - recording->reply_length)
		errx(1, "a reply is too long");
	memcpy(recording->reply + recording->reply_length, piece, length);
	recording->reply_length += length;
	return length;
}

static void open_connection(struct connection *connection, CURLU *url, struct curl_slist *headers)
{
	connection->share = curl_share_init();
	if (!connection->share || curl_share_setopt(connection->share, CURLSHOPT_SHARE, CURL_LOCK_DATA_CONNECT))
		errx(1, "libcurl cannot start");
	CURL *easy = connection->easy = curl_easy_init();
	if (!easy || curl_easy_setopt(easy, CURLOPT_SHARE, connection->share) ||
	    curl_easy_setopt(easy, CURLOPT_CURLU, url) || curl_easy_setopt(easy, CURLOPT_PROXY, "") ||
	    curl_easy_setopt(easy, CURLOPT_NOPROXY, "") || curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L) ||
	    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers) || curl_easy_setopt(easy, CURLOPT_FAILONERROR, 1L) ||
	    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)TIMEOUT_MS) ||
	    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body) ||
	    curl_easy_setopt(easy, CURLOPT_WRITEDATA, connection))
		errx(1, "libcurl cannot start");
}

static void send_next(struct player *player, struct connection *connection)
{
	const struct recording *recording = &connection->row[connection->answered];
	if (curl_easy_setopt(connection->easy, CURLOPT_POSTFIELDSIZE, (long)recording->request_length) ||
	    curl_easy_setopt(connection->easy, CURLOPT_POSTFIELDS, recording->request) ||
	    curl_multi_add_handle(player->multi, connection->easy))
		errx(1, "libcurl cannot send");
}

static void take_reply(struct player *player, const CURLMsg *done)
{
	if (done->data.result != CURLE_OK)
		errx(1, "%s", curl_easy_strerror(done->data.result));
	struct connection *connection = player->connections;
	while (connection->easy != done->easy_handle)
		connection++;
	curl_multi_remove_handle(player->multi, connection->easy);
	if (++connection->answered < PLAYER_REQUESTS)
		send_next(player, connection);
	else
		player->finished++;
}

static void advance(struct player *player)
{
	int count;
	if (curl_multi_perform(player->multi, &count))
		errx(1, "libcurl has failed");
	const CURLMsg *done = curl_multi_info_read(player->multi, &count);
	if (!done && curl_multi_wait(player->multi, NULL, 0, WAIT_MS, NULL))
		errx(1, "libcurl cannot wait");
	for (; done; done = curl_multi_info_read(player->multi, &count))
		take_reply(player, done);
}

void player_run(const char *address, struct recording rows[PLAYER_CONNECTIONS][PLAYER_REQUESTS])
{
	/* The headers of a mount. */
	struct curl_slist no_accept = { (char *)"Accept:", NULL };
	struct curl_slist headers = { (char *)"Content-Type: application/json", &no_accept };
	char text[128];
	snprintf(text, sizeof text, "http://%s" WIRE_EXCHANGE_PATH, address);
	CURLU *url = curl_url();
	struct player player = { .multi = curl_multi_init() };
	if (!player.multi || !url || curl_url_set(url, CURLUPART_URL, text, 0))
		errx(1, "libcurl cannot start");
	for (size_t i = 0; i < PLAYER_CONNECTIONS; i++) {
		player.connections[i].row = rows[i];
		open_connection(&player.connections[i], url, &headers);
		send_next(&player, &player.connections[i]);
	}
	while (player.finished < PLAYER_CONNECTIONS)
		advance(&player);
	for (size_t i = 0; i < PLAYER_CONNECTIONS; i++) {
		curl_easy_cleanup(player.connections[i].easy);
		curl_share_cleanup(player.connections[i].share);
	}
	curl_multi_cleanup(player.multi);
	curl_url_cleanup(url);
}
