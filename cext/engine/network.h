/* The library's communicators for messages between nodes. Libraries have few, so a process keeps its largest, and every
 * communicator within that shares it. Each rank takes its messages for one communicator under tags of its own choice.
 */
#pragma once
#include "core/context.h"

struct network {
    uint64_t id; /* equal on all its ranks */
    mpi_handle comm;
    int rank, size, holders;
};

/* What a rank brings to a set-up: a free tag, and the kept network, which may be NULL. */
struct access {
    struct network *network;
    int tag;
};

void network_offer(struct access *access);

/* Collective: puts a new one in the place of the offered one. False after a failure. */
bool network_create(struct access *access, struct context *context, uint64_t id);

/* The tag is used again unless messages may still be on their way to it. */
void network_release(struct access *access, bool is_quiet);
