/* Point-to-point messages: through the segment to members, and by MPI to other nodes. */
#pragma once
#include "core/context.h"

struct transfer {
    int rank;
    bool sending;
    size_t bytes;
    const struct region *regions;

    /* For channel.c. */
    struct cursor cursor;
    size_t left, room, piece_bytes;
    char *packed;       /* room for a message, if the transfer is strided */
    mpi_handle request; /* of the message in flight */
    size_t in_flight;   /* its bytes, plus one */
    bool begun, lent;
    int behind; /* the previous transfer in the same direction with the same rank, or -1 */
};

static inline void transfer_set(struct transfer *t, int rank, bool sending, const struct region *regions,
                                size_t bytes) {
    t->rank = rank;
    t->sending = sending;
    t->bytes = bytes;
    t->regions = regions;
}

/* Runs one round of transfers at once. They match in order for each pair of ranks. The members must have posted the
 * call's step, or be about to. */
bool channel_exchange(struct context *context, struct transfer *transfers, int count);

/* The same with every message by MPI, and apart from the messages of channel_exchange. */
bool channel_exchange_aside(struct context *context, struct transfer *transfers, int count);

/* The same outside the steps. Each transfer has one region, and travels with its size, even if that is 0. A long one to
 * a member is lent. */
bool channel_exchange_framed(struct context *context, struct transfer *transfers, int count, bool takes_less);

/* Rounds of one transfer. What is received fills the first `bytes` of the block. */
bool channel_send(struct context *context, int rank, struct region block);
bool channel_receive(struct context *context, int rank, struct region block, size_t bytes);

/* A round under construction, with room for two transfers per rank. */
struct transfers {
    struct transfer *list;
    struct region *regions;
    int count;
};

bool transfers_open(struct context *context, struct transfers *transfers);

/* Adds the first `bytes` of the block, unless that is none. */
static inline void transfers_add(struct transfers *transfers, int rank, bool sending, struct region block,
                                 size_t bytes) {
    if (!bytes)
        return;
    struct region *kept = &transfers->regions[transfers->count];
    *kept = block;
    transfer_set(&transfers->list[transfers->count++], rank, sending, kept, bytes);
}

/* Runs the round, and leaves the list empty. */
static inline bool transfers_run(struct context *context, struct transfers *transfers) {
    int count = transfers->count;
    transfers->count = 0;
    return !count || channel_exchange(context, transfers->list, count);
}
