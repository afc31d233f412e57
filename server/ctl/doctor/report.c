#include "server/ctl/doctor/report.h"

#include "server/ctl/output.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

enum { TEXT_BYTES = 2 * PATH_MAX };

static const struct {
	const char *name, *verdict;
} findings[] = {
	[FINDING_OK] = { "ok", "Fit: every check passed." },
	[FINDING_WARNING] = { "warning", "No check failed, but read the warnings." },
	[FINDING_FAILED] = { "failed", "Not fit: mend what failed, and run this again." },
};

static json_t *escaped_json(const char *text)
{
	char safe[TEXT_BYTES];
	return json_string(text_escape(safe, sizeof safe, text));
}

static void print_escaped(const char *before, const char *text)
{
	char safe[TEXT_BYTES];
	printf("%s%s", before, text_escape(safe, sizeof safe, text));
}

static void append(struct report *report, const char *list, json_t *item)
{
	report->out_of_memory |= json_array_append_new(json_object_get(report->section, list), item) < 0;
}

void report_start(struct report *report, bool json)
{
	*report = (struct report){ .json = json, .sections = json_array() };
}

void report_section(struct report *report, const char *first, const char *second)
{
	report->section = json_pack("{s:[], s:[]}", "paths", "checks");
	if (json_array_append_new(report->sections, report->section) < 0)
		report->section = NULL;
	append(report, "paths", escaped_json(first));
	if (second)
		append(report, "paths", escaped_json(second));
	if (report->json)
		return;
	print_escaped("", first);
	if (second)
		print_escaped(" and ", second);
	putchar('\n');
	fflush(stdout);
}

void report_fact(struct report *report, const char *name, const char *value)
{
	report->out_of_memory |= json_object_set_new(report->section, name, escaped_json(value)) < 0;
}

void report_finding(struct report *report, const char *check, enum finding finding, const char *format, ...)
{
	char text[TEXT_BYTES];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(text, sizeof text, format, arguments);
	va_end(arguments);
	if (finding > report->worst)
		report->worst = finding;
	const char *result = findings[finding].name;
	append(report, "checks",
	       json_pack("{s:s, s:s, s:o}", "check", check, "result", result, "text", escaped_json(text)));
	if (report->json)
		return;
	printf("  %-8s %-9s", result, check);
	print_escaped(" ", text);
	putchar('\n');
	fflush(stdout);
}

enum exit_status report_finish(struct report *report)
{
	bool fit = report->worst != FINDING_FAILED;
	enum exit_status printed = EXIT_OK;
	if (!report->json)
		puts(findings[report->worst].verdict);
	else if (report->out_of_memory)
		printed = print_json(NULL);
	else
		printed = print_json(json_pack("{s:b, s:O}", "fit", fit, "sections", report->sections));
	json_decref(report->sections);
	return fit ? printed : EXIT_FAILED;
}
