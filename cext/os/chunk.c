#include "os/chunk.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/layout.h"
#include "os/holes.h"

enum { POPULATE_WRITE = 23, COLLAPSE = 25 }; /* advice since Linux 5.14 and 6.1 */
enum { CHUNK_BYTES = 32 << 20, LEAST_CACHE = 8 << 20, MOST_CACHE = 256 << 20 };

/* The first word of a huge page until somebody writes there. As a float it is next to the 0 of other new memory. */
static const uint64_t UNTOUCHED = 0x5ac011;

struct chunk {
    TAILQ_ENTRY(chunk) link;
    char *base;
    char *copy; /* for a forked child, or NULL if it shares. Mapped from the start, since a fork can't be refused. */
    size_t offset, bytes, spans, resident;
    struct holes holes;
    struct page {
        uint16_t spans;
        bool resident;
    } pages[];
};

struct file_identity chunk_file = {.fd = -1};
static TAILQ_HEAD(chunks, chunk) chunks = TAILQ_HEAD_INITIALIZER(chunks);
static struct holes unmapped; /* of the file */
static size_t capacity, addresses;
static bool strict_overcommit, copied;

/* Resident pages that no span uses are a cache. It grows by whatever was given back and then needed again. */
static size_t cached, cache_limit = LEAST_CACHE, given_back;
static size_t untouched; /* an upper bound */

static size_t page_of(const struct chunk *chunk, const char *address) {
    return (size_t)(address - chunk->base) / HUGE_PAGE;
}

static char *address_of(const struct chunk *chunk, size_t page) { return chunk->base + page * HUGE_PAGE; }
static size_t first_page(const struct span *span) { return page_of(span->chunk, span->start); }
static size_t last_page(const struct span *span) { return page_of(span->chunk, span->start + span->bytes - 1); }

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
    capacity = least(least(half_of_memory, (size_t)HUGE_PAGE << POOL_PAGE_BITS), resource_limit(RLIMIT_FSIZE)) /
               HUGE_PAGE * HUGE_PAGE;
    if (fchmod(fd, 0600) || ftruncate(fd, (off_t)capacity) || fstat(fd, &file)) {
        close(fd);
        return;
    }
    chunk_file = (struct file_identity){file.st_dev, file.st_ino, fd};
    strict_overcommit = overcommit_is_strict();
    holes_add(&unmapped, 0, capacity);
}

static void destroy(struct chunk *chunk) {
    char *mappings[] = {chunk->base, chunk->copy};
    for (int k = 0; k < 2; k++)
        if (mappings[k] && munmap(mappings[k], chunk->bytes) == 0)
            addresses -= chunk->bytes;
    holes_add(&unmapped, chunk->offset, chunk->bytes);
    TAILQ_REMOVE(&chunks, chunk, link);
    free(chunk->holes.list);
    free(chunk);
}

static char *map(int fd, size_t offset, size_t bytes) {
    if (addresses + bytes > address_allowance())
        return NULL;
    char *start = mapping_create(fd, offset, bytes);
    addresses += start ? bytes : 0;
    return start;
}

static struct chunk *create(size_t needed, bool child_shares) {
    if (chunk_file.fd < 0)
        open_file();
    size_t bytes = most(round_up(needed, HUGE_PAGE), least(CHUNK_BYTES, capacity));
    struct chunk *chunk = bytes <= capacity ? calloc(1, sizeof *chunk + bytes / HUGE_PAGE * sizeof(struct page)) : NULL;
    if (!chunk || !file_is(&chunk_file, chunk_file.fd) || !holes_take(&unmapped, bytes, &chunk->offset)) {
        free(chunk);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&chunks, chunk, link);
    chunk->bytes = bytes;
    holes_add(&chunk->holes, 0, bytes);
    chunk->base = map(chunk_file.fd, chunk->offset, bytes);
    /* Another thread may have closed the descriptor meanwhile. */
    if (chunk->base && file_is(&chunk_file, chunk_file.fd) && (child_shares || (chunk->copy = map(-1, 0, bytes))))
        return chunk;
    destroy(chunk);
    return NULL;
}

bool chunk_take(size_t bytes, bool child_shares, struct span *span) {
    struct chunk *chunk;
    size_t offset;
    TAILQ_FOREACH(chunk, &chunks, link)
    if (!chunk->copy == child_shares && holes_take(&chunk->holes, bytes, &offset))
        break;
    if (!chunk && !((chunk = create(bytes, child_shares)) && holes_take(&chunk->holes, bytes, &offset)))
        return false;
    *span = (struct span){chunk, chunk->base + offset, bytes};
    chunk->spans++;
    for (size_t k = first_page(span); k <= last_page(span); k++)
        if (chunk->pages[k].spans++ == 0 && chunk->pages[k].resident)
            cached -= HUGE_PAGE;
    return true;
}

size_t chunk_absent_bytes(const struct span *span) {
    size_t bytes = 0;
    for (size_t k = first_page(span); k <= last_page(span); k++)
        bytes += span->chunk->pages[k].resident ? 0 : HUGE_PAGE;
    return bytes;
}

/* Shared memory gets no huge pages on a fault where `shmem_enabled` is `never`, as it usually is. A collapse makes
 * them even there, of each range that has a page. */
static bool populate(struct chunk *chunk, size_t first, size_t end, uint64_t first_word) {
    size_t bytes = (end - first) * HUGE_PAGE, needed_again = least(bytes, given_back);
    if (strict_overcommit &&
        (!file_is(&chunk_file, chunk_file.fd) ||
         fallocate(chunk_file.fd, FALLOC_FL_KEEP_SIZE, (off_t)(chunk->offset + first * HUGE_PAGE), (off_t)bytes)))
        return false;
    for (size_t k = first; k < end; k++) {
        memcpy(address_of(chunk, k), &first_word, sizeof first_word);
        chunk->pages[k].resident = true;
    }
    if (madvise(address_of(chunk, first), bytes, COLLAPSE))
        madvise(address_of(chunk, first), bytes, POPULATE_WRITE);
    chunk->resident += end - first;
    untouched += first_word ? bytes : 0;
    given_back -= needed_again;
    cache_limit = least(cache_limit + needed_again, MOST_CACHE);
    return true;
}

bool chunk_populate(const struct span *span, enum contents contents) {
    struct chunk *chunk = span->chunk;
    size_t first = first_page(span), last = last_page(span);
    uint64_t first_word = contents == ANY_CONTENTS && chunk->copy ? UNTOUCHED : 0;
    for (size_t k = first, end; k <= last; k = end) {
        for (end = k + 1; end <= last && chunk->pages[end].resident == chunk->pages[k].resident;)
            end++;
        char *from = k == first ? span->start : address_of(chunk, k);
        char *to = end > last ? span->start + span->bytes : address_of(chunk, end);
        if (chunk->pages[k].resident) {
            if (contents != ANY_CONTENTS)
                memset(from, 0, (size_t)(to - from));
        } else if (contents == LAZY_ZEROS && !strict_overcommit) { /* but for the pages that it shares with others */
            if (k == first)
                populate(chunk, first, first + 1, 0);
            if (end > last && !chunk->pages[last].resident)
                populate(chunk, last, end, 0);
        } else if (!populate(chunk, k, end, first_word)) {
            return false;
        }
    }
    return true;
}

bool chunk_untouched_below(size_t more, size_t most) {
    if (untouched + more >= most) {
        const struct chunk *chunk;
        untouched = 0;
        TAILQ_FOREACH(chunk, &chunks, link)
        for (size_t k = 0; chunk->copy && k < chunk->bytes / HUGE_PAGE; k++)
            if (chunk->pages[k].resident && *(const uint64_t *)address_of(chunk, k) == UNTOUCHED)
                untouched += HUGE_PAGE;
    }
    return untouched + more < most;
}

/* Through the mapping, since the descriptor may no longer be ours. It has to read as zeros afterwards, but locked
 * memory can't be removed, and qemu-user only says that it has done so. */
static void discard(struct chunk *chunk, size_t page) {
    static const unsigned char none[HUGE_PAGE / 4096];
    unsigned char present[sizeof none] = {0};
    char *start = address_of(chunk, page);
    if (madvise(start, HUGE_PAGE, MADV_REMOVE) || mincore(start, HUGE_PAGE, present) ||
        memcmp(present, none, sizeof none))
        memset(start, 0, HUGE_PAGE);
}

/* From the end, since spans are taken from the start. */
static void trim(void) {
    struct chunk *chunk = TAILQ_LAST(&chunks, chunks);
    for (struct chunk *previous; chunk && cached > cache_limit; chunk = previous) {
        for (size_t k = chunk->bytes / HUGE_PAGE; k-- > 0 && cached > cache_limit;) {
            if (chunk->pages[k].spans || !chunk->pages[k].resident)
                continue;
            discard(chunk, k);
            chunk->pages[k].resident = false;
            chunk->resident--;
            cached -= HUGE_PAGE;
            given_back += HUGE_PAGE;
        }
        previous = TAILQ_PREV(chunk, chunks, link);
        if (!chunk->spans && !chunk->resident)
            destroy(chunk);
    }
}

void chunk_release(const struct span *span) {
    struct chunk *chunk = span->chunk;
    holes_add(&chunk->holes, (size_t)(span->start - chunk->base), span->bytes);
    for (size_t k = first_page(span); k <= last_page(span); k++) {
        if (--chunk->pages[k].spans)
            continue;
        if (chunk->pages[k].resident)
            cached += HUGE_PAGE;
        else if (!chunk->copy) /* lazy, and perhaps written to */
            discard(chunk, k);
    }
    if (!--chunk->spans && !chunk->resident)
        destroy(chunk);
    trim();
}

struct chunk *chunk_find(const void *start, size_t bytes, size_t *offset) {
    struct chunk *chunk;
    TAILQ_FOREACH(chunk, &chunks, link) {
        size_t inside = (uintptr_t)start - (uintptr_t)chunk->base;
        if (inside < chunk->bytes && bytes <= chunk->bytes - inside) {
            *offset = chunk->offset + inside;
            break;
        }
    }
    return chunk;
}

/* Mapping the file privately on both sides would spare the copy. But the parent's pages have to stay the ones that
 * peers, or a network card, may be writing to. */
void chunk_copy_for_child(void) {
    const struct chunk *chunk;
    TAILQ_FOREACH(chunk, &chunks, link)
    for (size_t at = 0; chunk->copy && at < chunk->bytes; at += HUGE_PAGE)
        if (chunk->pages[at / HUGE_PAGE].spans &&
            !(copied && memcmp(chunk->copy + at, chunk->base + at, HUGE_PAGE) == 0))
            memcpy(chunk->copy + at, chunk->base + at, HUGE_PAGE);
    copied = true;
}

/* Not through mremap(): UCX 1.14 and older put a hook in its place that drops the fifth argument. */
static bool move_mapping(char *from, char *to, size_t bytes) {
    return syscall(SYS_mremap, from, bytes, bytes, (long)(MREMAP_MAYMOVE | MREMAP_FIXED), to) != -1;
}

void chunk_adopt_copies(void) {
    const struct chunk *chunk;
    TAILQ_FOREACH(chunk, &chunks, link)
    if (chunk->copy && !move_mapping(chunk->copy, chunk->base, chunk->bytes)) {
        perror("acoll: a forked child can't have its own copy of the shared arrays");
        _exit(1);
    }
    copied = false;
    if (file_is(&chunk_file, chunk_file.fd)) /* it would keep the memory after the parent's end */
        close(chunk_file.fd);
}

void chunk_drop_copies(void) {
    const struct chunk *chunk;
    if (!copied)
        return;
    TAILQ_FOREACH(chunk, &chunks, link)
    if (chunk->copy)
        madvise(chunk->copy, chunk->bytes, MADV_DONTNEED);
    copied = false;
}
