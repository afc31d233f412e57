/* Case folding, for backings on which names that differ only in case are one file.
 *
 * Two characters fold alike if one is the other's upper, lower or title case in Unicode 14, or a chain of those joins
 * them. That takes in what Windows, Samba and FAT do, and a little more, so names that fold alike may yet be two files.
 * The result is for comparing, not for showing. Bytes that are not UTF-8 stay as they are, and no locale is used.
 */
#pragma once

#include <stdbool.h>

/* Both work in place, as the result is never longer. */
void fold_text(char *text);
/* Folds the path of a path key, and leaves any other key alone. */
void fold_key(char *key);
/* Whether they would be equal once folded. The keys are path keys of one volume. */
bool fold_texts_are_alike(const char *one, const char *other);
bool fold_keys_are_alike(const char *one, const char *other);
