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
    char *packed;
    int behind; /* the previous transfer in the same direction with the same rank, or -1 */
};

/* Runs one round of transfers at once. They match in order for each pair of ranks. The members must have posted the
 * call's step, or be about to. */
bool channel_exchange(struct context *context, struct transfer *transfers, int count);

/* The same with every message by MPI, and apart from the messages of channel_exchange. */
bool channel_exchange_aside(struct context *context, struct transfer *transfers, int count);
