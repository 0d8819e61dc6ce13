/* What happens when the input and the output of a call share memory, other than in place. */
#pragma once
#include "python/arguments.h"

static inline __attribute__((always_inline)) bool overlap(const char *a, size_t a_bytes, const char *b,
                                                          size_t b_bytes) {
    return a_bytes && b_bytes && (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

/* All of these return false after an exception. */
bool overlap_refuse(void);

/* Strided arrays may interleave without overlapping. */
bool overlap_check_strided(const struct buffer *send, const struct buffer *receive);

/* Sends the input from a copy if it may overlap the output. If plain blocks do and it `refuses`, that is an error. */
bool overlap_resolve(struct prepared *prepared, int size, bool refuses);
