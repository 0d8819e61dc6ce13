/* One-copy access to a member's buffer. The owner lends it, and may not return before its borrowers are done. */
#pragma once
#include "core/context.h"

struct loan {
    uint64_t start; /* an address in the owner */
    uint64_t bytes : 40;
    uint64_t transport : 3;              /* BY_SEGMENT when peers can't reach the buffer */
    uint64_t huge_page : POOL_PAGE_BITS; /* of the pool's file, in which a shared array starts */
};

_Static_assert(TRANSPORTS <= 8, "a loan names its transport");

/* The kernel's copy costs a call, and a look-up of pages for each run. */
enum { KERNEL_FROM = 32 << 10 };

struct borrowed {
    char *local; /* NULL when it isn't mapped here. Use it only inside remote_touch. */
    struct loan loan;
    int member;
};

struct loan remote_lend(struct context *context, const void *start, size_t bytes);

/* Fails unless the loan covers `bytes` bytes. If they can't be mapped they come by CMA, or else through small windows,
 * and the other members needn't know. A member's two latest loans stay valid until remote_end_call. */
bool remote_borrow(struct context *context, int member, struct loan loan, size_t bytes, struct borrowed *borrowed);

void remote_release_windows(struct context *context);

static inline void remote_end_call(struct context *context) {
    if (context->holds_windows)
        remote_release_windows(context);
}

/* Runs code that loads or stores borrowed bytes, and neither waits nor allocates. Fails if their owner has died. */
bool remote_touch(struct context *context, void (*work)(void *), void *argument);

/* After the last read. A member that gave the call up has its buffers back, and may have changed them meanwhile. */
bool remote_loans_held(struct context *context);

bool remote_read(struct context *context, const struct borrowed *from, size_t offset, void *to, size_t bytes,
                 bool stream);
bool remote_write(struct context *context, const struct borrowed *to, size_t offset, const void *from, size_t bytes,
                  bool stream);

/* Between a region here and one there, whose first run is at `offset`. With no `layout` that is contiguous. */
bool remote_copy(struct context *context, const struct borrowed *borrowed, size_t offset, const struct layout *layout,
                 const struct region *near, bool writing, bool stream);
