#include "server/store/cluster/absentees.h"

void absentees_add(struct absentees *absentees, uint64_t session, uint64_t slots)
{
	if (!slots)
		return;
	for (size_t i = 0; i < absentees->count; i++) {
		if (absentees->entries[i].session == session) {
			absentees->entries[i].slots |= slots;
			return;
		}
	}
	if (absentees->count < ABSENTEES_MAX)
		absentees->entries[absentees->count++] = (struct absentee){ session, slots };
}

void absentees_forget(struct absentees *absentees, uint64_t slots)
{
	size_t kept = 0;
	for (size_t i = 0; i < absentees->count; i++) {
		struct absentee entry = absentees->entries[i];
		entry.slots &= ~slots;
		if (entry.slots)
			absentees->entries[kept++] = entry;
	}
	absentees->count = kept;
}
