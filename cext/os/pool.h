/* The allocator of shared arrays, whose memory peers map through /proc. Any thread may call it. */
#pragma once
#include "os/mapping.h"

/* An explicit array is one that the program asked to be shared, and a forked child shares it too. An automatic one
 * has to pass for ordinary memory: a child gets a copy, and it is refused wherever it would cost more. */
enum sharing { EXPLICIT, AUTOMATIC };

/* NULL when the array has to be ordinary. */
void *pool_allocate(size_t bytes, bool zeroed, enum sharing sharing);

/* The room of what pool_allocate returned, and 0 for what another allocator did. */
size_t pool_usable_bytes(const void *address);
void pool_free(void *address);

/* Whether peers can map these bytes, and where in which file. The file never changes. */
bool pool_locate(const void *start, size_t bytes, struct file_identity *file, size_t *offset);
