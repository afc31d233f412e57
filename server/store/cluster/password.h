/* The file that holds etcd's password. */
#pragma once

#include "core/error.h"

enum { PASSWORD_BYTES = 1024 };

/* The password is the file's one line, without a byte order mark or the white space around it.
 * Returns 0, or -errno with a cause that never quotes the file. */
int password_read(const char *path, char ret_password[PASSWORD_BYTES], char error[ERROR_BYTES]);
