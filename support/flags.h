/* What the command lines of latchd and latchctl share. */
#pragma once

#include "core/error.h"

#define DEFAULT_ADDRESS "127.0.0.1:7390"

/* After getopt_long has returned '?': names the option, and returns -EINVAL. */
int explain_unknown_option(char error[ERROR_BYTES], const char *program, char **arguments);

/* The milliseconds in the unit s or ms. It gives `usual` for an empty suffix, and 0 for any other. */
double duration_unit_ms(const char *suffix, double usual);
/* Reads a number of seconds, or one that ends in s or ms. Returns milliseconds, or NAN for other text. */
double parse_duration_ms(const char *text);
