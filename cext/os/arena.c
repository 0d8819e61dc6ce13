#include "os/arena.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/layout.h"
#include "os/holes.h"

enum { POPULATE_WRITE = 23, COLLAPSE = 25 }; /* advice since Linux 5.14 and 6.1 */
enum { ARENA_BYTES = 32 << 20, LEAST_CACHE = 8 << 20, MOST_CACHE = 256 << 20, SHARE_OF_ADDRESSES = 8 };

/* The first word of a huge page until somebody writes there. As a float it is next to the 0 of other new memory. */
static const uint64_t UNTOUCHED = 0x5ac011;

struct arena {
    TAILQ_ENTRY(arena) link;
    char *base;
    char *copy; /* for a forked child, or NULL if it shares. Mapped from the start, since a fork can't be refused. */
    size_t offset, bytes, extents, resident;
    struct holes holes;
    struct page {
        uint16_t extents;
        bool resident;
    } pages[];
};

struct file_identity arena_file = {.fd = -1};
static TAILQ_HEAD(arenas, arena) arenas = TAILQ_HEAD_INITIALIZER(arenas);
static struct holes unmapped; /* of the file */
static size_t capacity, addresses;
static bool strict_overcommit, copied;

/* Resident pages that no extent uses are a cache. It grows by whatever was given back and then needed again. */
static size_t cached, cache_limit = LEAST_CACHE, given_back;
static size_t untouched; /* an upper bound */

static size_t page_of(const struct arena *arena, const char *address) {
    return (size_t)(address - arena->base) / HUGE_PAGE;
}

static char *address_of(const struct arena *arena, size_t page) { return arena->base + page * HUGE_PAGE; }
static size_t first_page(const struct extent *extent) { return page_of(extent->arena, extent->start); }
static size_t last_page(const struct extent *extent) {
    return page_of(extent->arena, extent->start + extent->bytes - 1);
}

/* Only there can a page of the file be refused at its first touch. Elsewhere it is like any other memory. */
static bool overcommit_is_strict(void) {
    FILE *setting = fopen("/proc/sys/vm/overcommit_memory", "re");
    bool strict = !setting || fgetc(setting) == '2';
    if (setting)
        fclose(setting);
    return strict;
}

static void open_file(void) {
    size_t half_of_memory = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)getpagesize() / 2;
    struct stat file;
    int fd = anonymous_file("acoll-arrays");
    if (fd < 0)
        return;
    capacity = least(half_of_memory, resource_limit(RLIMIT_FSIZE)) / HUGE_PAGE * HUGE_PAGE;
    if (fchmod(fd, 0600) || ftruncate(fd, (off_t)capacity) || fstat(fd, &file)) {
        close(fd);
        return;
    }
    arena_file = (struct file_identity){file.st_dev, file.st_ino, fd};
    strict_overcommit = overcommit_is_strict();
    holes_add(&unmapped, 0, capacity);
}

static void destroy(struct arena *arena) {
    char *mappings[] = {arena->base, arena->copy};
    for (int k = 0; k < 2; k++)
        if (mappings[k] && munmap(mappings[k], arena->bytes) == 0)
            addresses -= arena->bytes;
    holes_add(&unmapped, arena->offset, arena->bytes);
    TAILQ_REMOVE(&arenas, arena, link);
    free(arena->holes.list);
    free(arena);
}

static char *map(int fd, size_t offset, size_t bytes) {
    if (addresses + bytes > resource_limit(RLIMIT_AS) / SHARE_OF_ADDRESSES)
        return NULL;
    char *start = mapping_create(fd, offset, bytes);
    addresses += start ? bytes : 0;
    return start;
}

static struct arena *create(size_t needed, bool child_shares) {
    if (arena_file.fd < 0)
        open_file();
    size_t bytes = most(round_up(needed, HUGE_PAGE), least(ARENA_BYTES, capacity));
    struct arena *arena = bytes <= capacity ? calloc(1, sizeof *arena + bytes / HUGE_PAGE * sizeof(struct page)) : NULL;
    if (!arena || !file_is(&arena_file, arena_file.fd) || !holes_take(&unmapped, bytes, &arena->offset)) {
        free(arena);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&arenas, arena, link);
    arena->bytes = bytes;
    holes_add(&arena->holes, 0, bytes);
    arena->base = map(arena_file.fd, arena->offset, bytes);
    /* Another thread may have closed the descriptor meanwhile. */
    if (arena->base && file_is(&arena_file, arena_file.fd) && (child_shares || (arena->copy = map(-1, 0, bytes))))
        return arena;
    destroy(arena);
    return NULL;
}

bool arena_take(size_t bytes, bool child_shares, struct extent *extent) {
    struct arena *arena;
    size_t offset;
    TAILQ_FOREACH(arena, &arenas, link)
    if (!arena->copy == child_shares && holes_take(&arena->holes, bytes, &offset))
        break;
    if (!arena && !((arena = create(bytes, child_shares)) && holes_take(&arena->holes, bytes, &offset)))
        return false;
    *extent = (struct extent){arena, arena->base + offset, bytes};
    arena->extents++;
    for (size_t k = first_page(extent); k <= last_page(extent); k++)
        if (arena->pages[k].extents++ == 0 && arena->pages[k].resident)
            cached -= HUGE_PAGE;
    return true;
}

size_t arena_absent_bytes(const struct extent *extent) {
    size_t bytes = 0;
    for (size_t k = first_page(extent); k <= last_page(extent); k++)
        bytes += extent->arena->pages[k].resident ? 0 : HUGE_PAGE;
    return bytes;
}

/* Shared memory gets no huge pages on a fault where `shmem_enabled` is `never`, as it usually is. A collapse makes
 * them even there, of each range that has a page. */
static bool populate(struct arena *arena, size_t first, size_t end, uint64_t first_word) {
    size_t bytes = (end - first) * HUGE_PAGE, needed_again = least(bytes, given_back);
    if (strict_overcommit &&
        (!file_is(&arena_file, arena_file.fd) ||
         fallocate(arena_file.fd, FALLOC_FL_KEEP_SIZE, (off_t)(arena->offset + first * HUGE_PAGE), (off_t)bytes)))
        return false;
    for (size_t k = first; k < end; k++) {
        memcpy(address_of(arena, k), &first_word, sizeof first_word);
        arena->pages[k].resident = true;
    }
    if (madvise(address_of(arena, first), bytes, COLLAPSE))
        madvise(address_of(arena, first), bytes, POPULATE_WRITE);
    arena->resident += end - first;
    untouched += first_word ? bytes : 0;
    given_back -= needed_again;
    cache_limit = least(cache_limit + needed_again, MOST_CACHE);
    return true;
}

bool arena_populate(const struct extent *extent, enum contents contents) {
    struct arena *arena = extent->arena;
    size_t first = first_page(extent), last = last_page(extent);
    uint64_t first_word = contents == ANY_CONTENTS && arena->copy ? UNTOUCHED : 0;
    for (size_t k = first, end; k <= last; k = end) {
        for (end = k + 1; end <= last && arena->pages[end].resident == arena->pages[k].resident;)
            end++;
        char *from = k == first ? extent->start : address_of(arena, k);
        char *to = end > last ? extent->start + extent->bytes : address_of(arena, end);
        if (arena->pages[k].resident) {
            if (contents != ANY_CONTENTS)
                memset(from, 0, (size_t)(to - from));
        } else if (contents == LAZY_ZEROS && !strict_overcommit) { /* but for the pages that it shares with others */
            if (k == first)
                populate(arena, first, first + 1, 0);
            if (end > last && !arena->pages[last].resident)
                populate(arena, last, end, 0);
        } else if (!populate(arena, k, end, first_word)) {
            return false;
        }
    }
    return true;
}

bool arena_untouched_below(size_t more, size_t most) {
    if (untouched + more >= most) {
        const struct arena *arena;
        untouched = 0;
        TAILQ_FOREACH(arena, &arenas, link)
        for (size_t k = 0; arena->copy && k < arena->bytes / HUGE_PAGE; k++)
            if (arena->pages[k].resident && *(const uint64_t *)address_of(arena, k) == UNTOUCHED)
                untouched += HUGE_PAGE;
    }
    return untouched + more < most;
}

/* Through the mapping, since the descriptor may no longer be ours. Locked memory can't be removed. */
static void discard(struct arena *arena, size_t page) {
    char *start = address_of(arena, page);
    if (madvise(start, HUGE_PAGE, MADV_REMOVE) && (munlock(start, HUGE_PAGE) || madvise(start, HUGE_PAGE, MADV_REMOVE)))
        memset(start, 0, HUGE_PAGE);
}

/* From the end, since extents are taken from the start. */
static void trim(void) {
    struct arena *arena = TAILQ_LAST(&arenas, arenas);
    for (struct arena *previous; arena && cached > cache_limit; arena = previous) {
        for (size_t k = arena->bytes / HUGE_PAGE; k-- > 0 && cached > cache_limit;) {
            if (arena->pages[k].extents || !arena->pages[k].resident)
                continue;
            discard(arena, k);
            arena->pages[k].resident = false;
            arena->resident--;
            cached -= HUGE_PAGE;
            given_back += HUGE_PAGE;
        }
        previous = TAILQ_PREV(arena, arenas, link);
        if (!arena->extents && !arena->resident)
            destroy(arena);
    }
}

void arena_release(const struct extent *extent) {
    struct arena *arena = extent->arena;
    holes_add(&arena->holes, (size_t)(extent->start - arena->base), extent->bytes);
    for (size_t k = first_page(extent); k <= last_page(extent); k++) {
        if (--arena->pages[k].extents)
            continue;
        if (arena->pages[k].resident)
            cached += HUGE_PAGE;
        else if (!arena->copy) /* lazy, and perhaps written to */
            discard(arena, k);
    }
    if (!--arena->extents && !arena->resident)
        destroy(arena);
    trim();
}

struct arena *arena_find(const void *start, size_t bytes, size_t *offset) {
    struct arena *arena;
    TAILQ_FOREACH(arena, &arenas, link) {
        size_t inside = (uintptr_t)start - (uintptr_t)arena->base;
        if (inside < arena->bytes && bytes <= arena->bytes - inside) {
            *offset = arena->offset + inside;
            break;
        }
    }
    return arena;
}

/* Mapping the file privately on both sides would spare the copy. But the parent's pages have to stay the ones that
 * peers, or a network card, may be writing to. */
void arena_copy_for_child(void) {
    const struct arena *arena;
    TAILQ_FOREACH(arena, &arenas, link)
    for (size_t at = 0; arena->copy && at < arena->bytes; at += HUGE_PAGE)
        if (arena->pages[at / HUGE_PAGE].extents &&
            !(copied && memcmp(arena->copy + at, arena->base + at, HUGE_PAGE) == 0))
            memcpy(arena->copy + at, arena->base + at, HUGE_PAGE);
    copied = true;
}

void arena_adopt_copies(void) {
    const struct arena *arena;
    TAILQ_FOREACH(arena, &arenas, link)
    if (arena->copy &&
        mremap(arena->copy, arena->bytes, arena->bytes, MREMAP_MAYMOVE | MREMAP_FIXED, arena->base) == MAP_FAILED) {
        perror("acoll: a forked child can't have its own copy of the shared arrays");
        _exit(1);
    }
    copied = false;
    if (file_is(&arena_file, arena_file.fd)) /* it would keep the memory after the parent's end */
        close(arena_file.fd);
}

void arena_drop_copies(void) {
    const struct arena *arena;
    if (!copied)
        return;
    TAILQ_FOREACH(arena, &arenas, link)
    if (arena->copy)
        madvise(arena->copy, arena->bytes, MADV_DONTNEED);
    copied = false;
}
