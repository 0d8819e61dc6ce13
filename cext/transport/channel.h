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
    size_t in_flight;
    int behind; /* the previous transfer in the same direction with the same rank, or -1 */
};

/* Runs one round of transfers at once. They match in order for each pair of ranks. The members must have posted the
 * call's step, or be about to. */
bool channel_exchange(struct context *context, struct transfer *transfers, int count);

/* The same with every message by MPI, and apart from the messages of channel_exchange. */
bool channel_exchange_aside(struct context *context, struct transfer *transfers, int count);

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
    transfers->list[transfers->count++] =
        (struct transfer){.rank = rank, .sending = sending, .bytes = bytes, .regions = kept};
}

/* Runs the round, and leaves the list empty. */
static inline bool transfers_run(struct context *context, struct transfers *transfers) {
    int count = transfers->count;
    transfers->count = 0;
    return !count || channel_exchange(context, transfers->list, count);
}
