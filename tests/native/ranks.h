/* Ranks in one process, with no MPI. They use one mapping of the segment, since TSan tells memory by its address. */
#pragma once
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"
#include "core/context.h"

enum { MOST_RANKS = 6 };

/* Each arena has room for the areas of a few communicators, and for `bulks` of them to have bulk buffers. */
static inline void nodes_create(struct node **nodes, int size, size_t bulks, unsigned mechanisms) {
    size_t arena = 8 * area_bytes(size) + bulks * sizeof(struct bulk), bytes = node_file_bytes(size, arena);
    int fd = memfd_create("segment", 0);
    CHECK(fd >= 0 && ftruncate(fd, (off_t)bytes) == 0, "the segment");
    for (int k = 0; k < size; k++) {
        struct node *node = nodes[k] = node_create(1, k, size, (int[MOST_RANKS]){0});
        CHECK(node && node_map(node, dup(fd), arena, -1) == 0, "rank %d", k);
        if (k)
            munmap(node->arena.file, bytes);
        node->arena.file = nodes[0]->arena.file;
        node->arena.end = (node->arena.next = node_arena(node, k)) + arena;
        for (int peer = 0; peer < size; peer++)
            node->peers[peer].process = (struct process *)node->arena.file + peer;
        node->rules = (struct rules){.timeout = 120, .crowded = true, .mechanisms = mechanisms};
    }
    close(fd);
}

static inline void nodes_destroy(struct node **nodes, int size) {
    for (int k = size - 1; k >= 0; k--) {
        if (k) {
            close(nodes[k]->arena.identity.fd);
            nodes[k]->arena.file = NULL;
        }
        node_destroy(nodes[k]);
    }
}

static inline void contexts_create(struct context **contexts, struct node **nodes, int size) {
    uint32_t areas[MOST_RANKS];
    for (int k = 0; k < size; k++)
        CHECK((contexts[k] = context_create(k, size)) && (areas[k] = context_take_area(contexts[k], nodes[k])),
              "rank %d", k);
    for (int k = 0; k < size; k++)
        CHECK(context_attach(contexts[k], (int[MOST_RANKS]){0, 1, 2, 3, 4, 5}, areas), "rank %d", k);
}

static inline void contexts_destroy(struct context **contexts, int size) {
    for (int k = 0; k < size; k++)
        context_destroy(contexts[k]);
}
