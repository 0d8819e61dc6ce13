/* Elementwise reductions. Counts are in elements, and no address needs alignment. */
#pragma once
#include "api.h"

/* Their operands are C's structs of a value and an int, and their counts are in values, padding included. */
enum { OP_MAXLOC = OP_OTHER + 1, OP_MINLOC };

extern const uint8_t element_bytes[TYPE_OTHER + 1];

static inline bool element_is_half(int element) { return element == TYPE_FLOAT16 || element == TYPE_BFLOAT16; }

/* Chooses the widest instructions that the CPU has. Call it once, before the rest. */
void reduce_start(void);

/* `into` may be `left` or `right`. Not for half types. OP_AVG adds. */
void reduce_pair(void *into, const void *left, const void *right, size_t count, int element, int op);

/* ((sources[0] op sources[1]) op sources[2]) ..., of one source or more; `into` may be one of them. Half types
 * accumulate in float32 and round once. OP_AVG divides by `source_count`. */
void reduce_fold(char *into, const char *const *sources, int source_count, size_t count, int element, int op);

/* The same for each prefix of the sources: that of k + 1 goes to `into + k * pitch`, which overlaps no source. */
void reduce_prefixes(char *into, size_t pitch, const char *const *sources, int source_count, size_t count, int element,
                     int op);

void reduce_divide(void *values, size_t count, int element, int divisor);
void reduce_widen(void *floats, const void *halves, size_t count, int element);
void reduce_narrow(void *halves, const void *floats, size_t count, int element);
