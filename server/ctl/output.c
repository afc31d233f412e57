#include "server/ctl/output.h"

#include <stdlib.h>
#include <string.h>
#include <wchar.h>

enum { GAP = 2 };

const char *text_of(const json_t *object, const char *field)
{
	const char *text = json_string_value(json_object_get(object, field));
	return text ? text : "";
}

json_int_t number_of(const json_t *object, const char *field)
{
	return json_integer_value(json_object_get(object, field));
}

bool field_is(const json_t *object, const char *field, const char *text)
{
	return strcmp(text_of(object, field), text) == 0;
}

bool row_name_service(json_t *row, const char *service)
{
	return !json_is_object(row) || json_object_set_new(row, "service", json_string(service)) == 0;
}

enum exit_status print_json(json_t *value)
{
	if (!value)
		return complain(EXIT_FAILED, "out of memory");
	int r = json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
	json_decref(value);
	putchar('\n');
	return r < 0 ? EXIT_FAILED : EXIT_OK;
}

const char *cell_text(const json_t *row, const char *field, char out[CELL_BYTES])
{
	return text_of(row, field);
}

const char *cell_number(const json_t *row, const char *field, char out[CELL_BYTES])
{
	snprintf(out, CELL_BYTES, "%lld", number_of(row, field));
	return json_object_get(row, field) ? out : "";
}

const char *cell_duration(const json_t *row, const char *field, char out[CELL_BYTES])
{
	long long ms = number_of(row, field), minutes = ms / 60000, hours = minutes / 60;
	if (!minutes)
		snprintf(out, CELL_BYTES, "%lld.%llds", ms / 1000, ms % 1000 / 100);
	else if (!hours)
		snprintf(out, CELL_BYTES, "%lldm%02llds", minutes, ms / 1000 % 60);
	else if (hours < 24)
		snprintf(out, CELL_BYTES, "%lldh%02lldm", hours, minutes % 60);
	else
		snprintf(out, CELL_BYTES, "%lldd%02lldh", hours / 24, hours % 24);
	return json_object_get(row, field) ? out : "";
}

static int display_width(const char *text)
{
	wchar_t wide[CELL_BYTES];
	size_t count = mbstowcs(wide, text, CELL_BYTES);
	int width = count == (size_t)-1 ? -1 : wcswidth(wide, count);
	return width < 0 ? (int)strlen(text) : width;
}

static void add_cell(struct listing *listing, size_t column, const char *text)
{
	char shown[CELL_BYTES];
	int width = display_width(text_printable(shown, sizeof shown, *text ? text : "-"));
	if (listing->widths[column] < width)
		listing->widths[column] = width;
	if (listing->cells)
		fwrite(shown, 1, strlen(shown) + 1, listing->cells);
}

void listing_begin(struct listing *listing, const char *name, const struct column *columns, bool json)
{
	*listing = (struct listing){ .name = json ? name : NULL, .columns = columns };
	if (json) {
		printf("{\"%s\": [", name);
		return;
	}
	listing->cells = open_memstream(&listing->text, &listing->length);
	for (size_t i = 0; columns[i].title; i++)
		add_cell(listing, i, columns[i].title);
}

static void note_variety(struct listing *listing, size_t column, const char *text)
{
	if (!listing->first_cells[column])
		listing->first_cells[column] = strdup(text);
	if (!listing->first_cells[column] || strcmp(listing->first_cells[column], text) != 0)
		listing->is_varied[column] = true;
}

void listing_add(struct listing *listing, const json_t *row)
{
	char cell[CELL_BYTES];
	if (listing->name) {
		fputs(listing->rows ? ",\n  " : "\n  ", stdout);
		listing->failed |= json_dumpf(row, stdout, JSON_ENSURE_ASCII) < 0;
	}
	for (size_t i = 0; !listing->name && listing->columns[i].title; i++) {
		const struct column *column = &listing->columns[i];
		const char *text = column->format(row, column->field, cell);
		add_cell(listing, i, text);
		if (column->only_if_varied)
			note_variety(listing, i, text);
	}
	listing->rows++;
}

/* Returns the first cell of the next line. */
static const char *print_line(const struct listing *listing, const char *cell)
{
	for (size_t i = 0; listing->columns[i].title; i++, cell += strlen(cell) + 1) {
		if (listing->columns[i].only_if_varied && !listing->is_varied[i])
			continue;
		cell_format *format = listing->columns[i].format;
		int padding = listing->widths[i] - display_width(cell);
		int before = format == cell_number || format == cell_duration ? padding : 0;
		if (listing->columns[i + 1].title)
			printf("%*s%s%*s", before, "", cell, padding - before + GAP, "");
		else
			printf("%*s%s\n", before, "", cell);
	}
	return cell;
}

enum exit_status listing_end(struct listing *listing)
{
	if (listing->name) {
		puts(listing->rows ? "\n]}" : "]}");
		return listing->failed ? EXIT_FAILED : EXIT_OK;
	}
	bool whole = listing->cells && !(ferror(listing->cells) | fclose(listing->cells));
	for (const char *cell = listing->text; whole && listing->rows && cell < listing->text + listing->length;)
		cell = print_line(listing, cell);
	free(listing->text);
	for (size_t i = 0; i < MAX_COLUMNS; i++)
		free(listing->first_cells[i]);
	return whole && !listing->failed ? EXIT_OK : complain(EXIT_FAILED, "out of memory");
}
