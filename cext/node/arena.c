#include "node/arena.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/hot.h"

/* This much of what was given back last keeps its pages, for the next communicators. */
enum { KEPT_BYTES = 2 << 20 };

bool arena_has_file(const struct arena *arena) { return file_is(&arena->identity, arena->identity.fd); }

bool arena_reserve(const struct arena *arena, const char *start, size_t bytes) {
    return arena_has_file(arena) && posix_fallocate(arena->identity.fd, start - arena->file, (off_t)bytes) == 0;
}

/* An area comes after its bulk buffers in the list, so this sees it before them, and a keeper's pages go last. */
HOT static void tidy(struct arena *arena) {
    size_t kept = 0;
    const struct area *released = NULL;
    for (size_t k = arena->returned_count; k-- > 0;) {
        struct extent *extent = &arena->returned[k];
        if (extent->keeper && extent->keeper != released) {
            if (extent->start != (const char *)extent->keeper ||
                atomic_load_explicit(&extent->keeper->released, memory_order_acquire) < extent->peers)
                continue;
            released = extent->keeper;
        }
        extent->keeper = NULL;
        if (extent->reserved && (kept += extent->bytes) > KEPT_BYTES && GRAIN % getpagesize() == 0) {
            madvise(extent->start, extent->bytes, MADV_REMOVE);
            extent->reserved = false;
        }
    }
}

static char *take_returned(struct arena *arena, size_t bytes) {
    for (size_t k = arena->returned_count; k-- > 0;) {
        struct extent found = arena->returned[k];
        if (found.keeper || found.bytes != bytes || !(found.reserved || arena_reserve(arena, found.start, bytes)))
            continue;
        memmove(arena->returned + k, arena->returned + k + 1, (--arena->returned_count - k) * sizeof found);
        return found.start;
    }
    return NULL;
}

HOT void *arena_take(struct arena *arena, size_t bytes) {
    pthread_mutex_lock(&arena->lock);
    tidy(arena);
    char *start = take_returned(arena, bytes);
    if (!start && bytes <= (size_t)(arena->end - arena->next) && arena_reserve(arena, arena->next, bytes)) {
        start = arena->next;
        arena->next += bytes;
    }
    pthread_mutex_unlock(&arena->lock);
    return start;
}

static bool make_room(struct arena *arena, size_t count) {
    if (count <= arena->returned_room)
        return true;
    struct extent *grown = realloc(arena->returned, 2 * count * sizeof *grown);
    if (grown) {
        arena->returned = grown;
        arena->returned_room = 2 * count;
    }
    return grown;
}

static bool holds_much(const struct arena *arena) {
    size_t bytes = 0;
    for (size_t k = 0; k < arena->returned_count && bytes <= KEPT_BYTES; k++)
        bytes += arena->returned[k].bytes;
    return bytes > KEPT_BYTES;
}

HOT void arena_give_back(struct arena *arena, struct area *area, size_t bytes, struct bulk *bulk, int peers) {
    pthread_mutex_lock(&arena->lock);
    if (make_room(arena, arena->returned_count + 2)) {
        if (bulk)
            arena->returned[arena->returned_count++] = (struct extent){(char *)bulk, sizeof *bulk, area, peers, true};
        arena->returned[arena->returned_count++] = (struct extent){(char *)area, bytes, area, peers, true};
    }
    if (holds_much(arena)) /* a look at `released` now would take its line from the peers */
        tidy(arena);
    pthread_mutex_unlock(&arena->lock);
}
