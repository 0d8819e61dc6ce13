/* What one set-up has found out, for all later communicators of its ranks: which of them share this process's node,
 * their segment, and how they reach each other's memory. A *rank* here is one of the communicator that was set up.
 * acollpy/runtime/node.py does the set-up, through the functions in api.h. */
#pragma once
#include "node/arena.h"
#include "node/window.h"

struct node {
    uint64_t id; /* equal on all ranks of the set-up */
    int rank, size;
    int *node_of, *peer_of; /* by rank; `peer_of` is -1 on other nodes */
    int me, count;          /* among the processes of this node */
    int pid;
    struct rules rules;

    struct peer *peers; /* NULL without a segment */
    struct arena arena;
    size_t arena_bytes;

    /* For engine/connect.c. */
    uint64_t own_settings, policy, saved, looked_at, settings, environment;
    char *tables[2];
    int *of_world; /* by rank in COMM_WORLD; NULL unless it has just those processes */
};

/* Sets `of_world`, from the communicator that was set up. */
void node_place_in_world(struct node *node, uintptr_t comm);

/* The ranks here of a communicator's. False if the node has no `of_world`, or lacks one of them. */
bool node_find_ranks(const struct node *node, uintptr_t comm, int size, int *ranks);

static inline char *node_arena(const struct node *node, int peer) {
    return node->arena.file + node_file_bytes(node->count, 0) + (size_t)peer * node->arena_bytes;
}
