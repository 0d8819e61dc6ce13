/* One-copy access to a member's buffer. The owner lends it, and may not return before its borrowers are done. */
#pragma once
#include "core/context.h"

struct loan {
    uint64_t start; /* an address, or an offset in the pool */
    uint64_t bytes : 56;
    uint64_t transport : 8; /* BY_SEGMENT when peers can't reach the buffer */
};

struct borrowed {
    char *local;     /* NULL when only the kernel can reach it */
    uint64_t remote; /* its address in the owner */
    int member;
};

struct loan remote_lend(struct context *context, const void *start, size_t bytes);

/* Fails unless the loan covers `bytes` bytes. */
bool remote_borrow(struct context *context, int member, struct loan loan, size_t bytes, struct borrowed *borrowed);

/* After the last read. A member that gave the call up has its buffers back, and may have changed them meanwhile. */
bool remote_loans_held(struct context *context);

bool remote_read(struct context *context, const struct borrowed *from, size_t offset, void *to, size_t bytes,
                 bool stream);
bool remote_write(struct context *context, const struct borrowed *to, size_t offset, const void *from, size_t bytes,
                  bool stream);

/* Reads strided bytes whose first run is at `offset`. */
bool remote_read_region(struct context *context, const struct borrowed *from, size_t offset,
                        const struct layout *layout, const struct region *to, bool stream);
