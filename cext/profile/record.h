/* This rank's sums of its calls. profile.h explains record_begin and record_end. */
#pragma once
#include "profile/profile.h"

void record_start(void);

bool record_begin(struct origin origin);
void record_end(bool failed);

/* They count for the timed call if that is of the same kind, as a method is that has made this one. */
void record_bytes(const struct function *function, int64_t bytes);

/* Writes the records that acollpy/dropin/summary.py reads. Nothing is timed from then on. */
void record_finish(FILE *out);
