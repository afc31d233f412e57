/* Tables for people and JSON for scripts. Nothing that a server or a mount sent reaches a terminal unescaped. */
#pragma once

#include "core/text.h"
#include "server/ctl/options.h"

#include <jansson.h>
#include <stdio.h>

enum { CELL_BYTES = 4096, MAX_COLUMNS = 16 };

/* An object's field; "" or 0 if it is missing or of another type. */
const char *text_of(const json_t *object, const char *field);
json_int_t number_of(const json_t *object, const char *field);
bool field_is(const json_t *object, const char *field, const char *text);

/* Gives a row the field "service". Returns false if memory is short. */
bool row_name_service(json_t *row, const char *service);

/* Takes over `value`, which is NULL if memory was short. */
enum exit_status print_json(json_t *value);

/* Writes a cell of a table, and returns `out` or another string. */
typedef const char *cell_format(const json_t *row, const char *field, char out[CELL_BYTES]);
cell_format cell_text, cell_number, cell_duration;

struct column {
	const char *title, *field;
	cell_format *format;
	bool only_if_varied; /* a table leaves it out if every row has the same; never the last column */
};

/* Rows of JSON, printed as {"NAME": [rows]} as they come, or as an aligned table at the end. */
struct listing {
	const char *name;	      /* NULL for a table */
	const struct column *columns; /* ends in one with no title */
	size_t rows;
	bool failed;
	int widths[MAX_COLUMNS];
	char *first_cells[MAX_COLUMNS]; /* of the columns that are `only_if_varied` */
	bool is_varied[MAX_COLUMNS];
	FILE *cells; /* writes `text`: each cell and its NUL. NULL if memory was short */
	char *text;
	size_t length;
};

void listing_begin(struct listing *listing, const char *name, const struct column *columns, bool json);
void listing_add(struct listing *listing, const json_t *row);
/* Prints and frees it. A table with no rows prints nothing. */
enum exit_status listing_end(struct listing *listing);
