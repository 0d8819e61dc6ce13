/* A bounded cache of mappings of one peer's memory, by XPMEM or of its pool of shared arrays. */
#pragma once
#include "core/context.h"

/* Where the peer's bytes appear here; `start` is an address for XPMEM, and an offset for the pool. The two latest
 * answers stay valid. NULL with errno on failure. */
char *window_find(struct member *member, const struct area *area, int transport, uint64_t start, uint64_t bytes);

void window_close_all(struct member *member);

/* Opens a descriptor of another process for reading and writing; -1 with errno on failure. */
int window_open_descriptor(int pid, int fd);
