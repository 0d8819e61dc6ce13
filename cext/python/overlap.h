/* What happens when the input and the output of a call share memory, other than in place. */
#pragma once
#include "base/copy.h"
#include "python/arguments.h"

/* All of these return false after an exception. */
bool overlap_refuse(void);

/* Strided arrays may interleave without overlapping. */
bool overlap_check_strided(const struct buffer *send, const struct buffer *receive);

/* Sends the input from a copy if it may overlap the output. If plain blocks do and it `refuses`, that is an error. */
bool overlap_resolve(struct prepared *prepared, int size, bool refuses);
