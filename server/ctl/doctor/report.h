/* The doctor's findings. As text they are printed at once, so that the last line shows where a backing hangs. */
#pragma once

#include "server/ctl/options.h"

#include <jansson.h>
#include <stdbool.h>

/* Worst last. */
enum finding { FINDING_OK, FINDING_WARNING, FINDING_FAILED };

struct report {
	bool json, out_of_memory;
	enum finding worst;
	json_t *sections, *section;
};

void report_start(struct report *report, bool json);
/* Starts a section, about one directory or, unless `second` is NULL, a pair. */
void report_section(struct report *report, const char *first, const char *second);
/* A value for scripts; the text report leaves it out. */
void report_fact(struct report *report, const char *name, const char *value);
__attribute__((format(printf, 4, 5))) void report_finding(struct report *report, const char *check,
							  enum finding finding, const char *format, ...);
/* Prints the verdict, and frees. */
enum exit_status report_finish(struct report *report);
