/* The options that go on to libfuse and the kernel. */
#include "fs/cli/options.h"

#include <stdlib.h>

static void print_escaped(FILE *out, const char *value)
{
	for (; *value; value++) {
		if (*value == ',' || *value == '\\')
			fputc('\\', out);
		fputc(*value, out);
	}
}

/* libfuse takes the backslashes away, and the kernel the quotes. */
static void print_contexts(FILE *out, const struct options *options)
{
	static const char *const names[SELINUX_OPTIONS] = { "context", "fscontext", "defcontext", "rootcontext" };
	for (size_t i = 0; i < SELINUX_OPTIONS; i++) {
		if (!options->contexts[i])
			continue;
		fprintf(out, ",%s=\"", names[i]);
		print_escaped(out, options->contexts[i]);
		fputc('"', out);
	}
}

char *options_for_kernel(const struct options *options, const char *source)
{
	char *text = NULL;
	size_t length;
	FILE *out = open_memstream(&text, &length);
	if (!out)
		return NULL;
	fputs("subtype=latchfs,fsname=", out);
	print_escaped(out, source);
	fputs(options->read_only ? ",ro" : ",rw", out);
	fputs(options->suid ? ",suid" : ",nosuid", out);
	fputs(options->dev ? ",dev" : ",nodev", out);
	fputs(options->noexec ? ",noexec" : "", out);
	fputs(options->noatime ? ",noatime" : "", out);
	fputs(options->sync ? ",sync" : "", out);
	fputs(options->dirsync ? ",dirsync" : "", out);
	fputs(options->allow_other ? ",allow_other" : "", out);
	fputs(options->default_permissions ? ",default_permissions" : "", out);
	if (!options->skips_contexts)
		print_contexts(out, options);
	bool failed = ferror(out);
	if (fclose(out) != 0 || failed) {
		free(text);
		return NULL;
	}
	return text;
}
