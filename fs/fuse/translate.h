/* Two requests that libfuse passes on only from 3.17 and 3.18, and that some builds of 3.18 leave unanswered. Each
 * begins just like an older request, so libfuse is given that one. */
#pragma once

#include <fuse_lowlevel.h>

/* For every request, before libfuse sees it. */
void translate_request(const struct fuse_buf *request);
