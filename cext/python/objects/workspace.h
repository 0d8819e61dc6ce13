/* Memory that lasts for one call. A short call finds all that it needs on the stack. None of this needs the GIL. */
#pragma once
#include <stdlib.h>

#include "base/layout.h"

struct workspace {
    char *next, *end;
    struct chunk {
        struct chunk *previous;
        _Alignas(16) char bytes[];
    } *last;
    _Alignas(16) char first[8 << 10];
};

static inline void workspace_start(struct workspace *workspace) {
    workspace->next = workspace->first;
    workspace->end = workspace->first + sizeof workspace->first;
    workspace->last = NULL;
}

/* Makes room for `bytes` bytes at `next`, which may move. */
static inline bool workspace_reserve(struct workspace *workspace, size_t bytes) {
    if (bytes <= (size_t)(workspace->end - workspace->next))
        return true;
    size_t room = round_up(bytes, 16) + sizeof workspace->first;
    struct chunk *chunk = malloc(sizeof *chunk + room);
    if (!chunk)
        return false;
    chunk->previous = workspace->last;
    workspace->last = chunk;
    workspace->next = chunk->bytes;
    workspace->end = chunk->bytes + room;
    return true;
}

static inline void *workspace_take(struct workspace *workspace, size_t bytes) {
    if (!workspace_reserve(workspace, bytes))
        return NULL;
    char *start = workspace->next;
    workspace->next += round_up(bytes, 16);
    return start;
}

static inline void workspace_end(struct workspace *workspace) {
    for (struct chunk *chunk; (chunk = workspace->last); free(chunk))
        workspace->last = chunk->previous;
}
