/* Ranks in one process, with no MPI. They use one mapping of the segment, since TSan tells memory by its address. */
#pragma once
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"
#include "core/context.h"

static inline void ranks_create(struct context **contexts, int size, uint64_t first_step) {
    int fd = memfd_create("segment", 0), ranks[NODE_RANKS];
    CHECK(fd >= 0 && ftruncate(fd, size * (off_t)sizeof(struct area)) == 0, "the segment");
    for (int k = 0; k < size; k++)
        ranks[k] = k;
    for (int k = 0; k < size; k++) {
        struct context *context = contexts[k] = context_create(k, size);
        CHECK(context && context_attach(context, fd, ranks, size, first_step) == 0, "rank %d", k);
        if (k)
            munmap(context->areas, (size_t)size * sizeof(struct area));
        context->areas = contexts[0]->areas;
        context->mine = &context->areas[k];
        context->status.crowded = true;
        context->status.timeout = 120;
    }
    close(fd);
}

static inline void ranks_destroy(struct context **contexts, int size) {
    for (int k = size - 1; k >= 0; k--) {
        if (k)
            contexts[k]->areas = NULL;
        context_destroy(contexts[k]);
    }
}
