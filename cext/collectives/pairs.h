/* Calls in which only the two ranks of a pair know the size of its block. */
#pragma once
#include "collectives/loans.h"
#include "transport/channel.h"

/* What the root of a gatherv or scatterv says of one block. */
struct offer {
    uint64_t bytes;
    uint32_t way;
    uint32_t place; /* of a block that is in the note */
    struct loan loan;
};

/* Lends a block if that can be done and is worth it, and else leaves it to the channel. */
struct offer pairs_offer(struct context *context, const struct region *block, size_t bytes, bool may_lend);

/* A byte by which a borrower says that it is done. */
static inline struct region pairs_receipt(struct context *context) { return region_of(&context->receipt, 1); }

/* A barrier of the members, which fails on all of them if a pair among them disagrees on its size. */
bool pairs_compare(struct context *context, const struct call *call);
