/* What is mapped where in this process. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct range {
    uintptr_t start, end;
};

/* Whether all these bytes are private memory with no file behind it. False also if finding out would take longer than
 * copying them. `known` is a range of such memory, perhaps empty, which this consults and updates. It holds only for
 * bytes that have stayed in use, since any other address may be a file's by now. */
bool maps_anonymous(const void *start, size_t bytes, struct range *known);
