#include "os/pool.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/layout.h"

/* An allocation is whole pages, and starts with its own length. */
enum { PREFIX = 128 };

/* The latest freed allocations keep their pages, since a program's temporaries come back in the same sizes. */
enum { RECENT_COUNT = 32, RECENT_BYTES = 128 << 20 };

struct extent {
    size_t offset, bytes;
};

struct pool pool;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool tried, forked;
static struct extent *holes; /* ascending; they read as zeros and take no memory */
static size_t hole_count, hole_room;
static struct extent recent[RECENT_COUNT]; /* oldest first */
static size_t recent_count, recent_bytes;

static void on_fork(void) { forked = true; }

static void drop(struct extent *list, size_t *count, size_t index) {
    memmove(list + index, list + index + 1, (--*count - index) * sizeof *list);
}

static void add_hole(struct extent hole) {
    size_t at = 0;
    while (at < hole_count && holes[at].offset < hole.offset)
        at++;
    if (at < hole_count && hole.offset + hole.bytes == holes[at].offset) {
        hole.bytes += holes[at].bytes;
        drop(holes, &hole_count, at);
    }
    if (at && holes[at - 1].offset + holes[at - 1].bytes == hole.offset) {
        holes[at - 1].bytes += hole.bytes;
        return;
    }
    if (hole_count == hole_room) {
        struct extent *grown = realloc(holes, (2 * hole_room + 16) * sizeof *holes);
        if (!grown)
            return; /* only addresses are lost */
        holes = grown;
        hole_room = 2 * hole_room + 16;
    }
    memmove(holes + at + 1, holes + at, (hole_count++ - at) * sizeof *holes);
    holes[at] = hole;
}

static void give_back(struct extent extent) {
    if (fallocate(pool.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)extent.offset, (off_t)extent.bytes) == 0)
        add_hole(extent);
}

static void give_back_oldest(void) {
    give_back(recent[0]);
    recent_bytes -= recent[0].bytes;
    drop(recent, &recent_count, 0);
}

static size_t limit_of(int resource, size_t share) {
    struct rlimit limit;
    return getrlimit(resource, &limit) || limit.rlim_cur == RLIM_INFINITY ? SIZE_MAX : limit.rlim_cur / share;
}

int anonymous_file(const char *name) {
    enum { CLOSE_ON_EXEC = 1 };
    return (int)syscall(SYS_memfd_create, name, CLOSE_ON_EXEC);
}

static void open_pool(void) {
    size_t page = (size_t)getpagesize(), half_of_memory = (size_t)sysconf(_SC_PHYS_PAGES) * page / 2;
    size_t capacity = least(half_of_memory, least(limit_of(RLIMIT_AS, 8), limit_of(RLIMIT_FSIZE, 1))) / page * page;
    struct stat file;
    void *base = MAP_FAILED;
    int fd = anonymous_file("acoll-arrays");
    if (fd < 0)
        return;
    if (fchmod(fd, 0600) == 0 && ftruncate(fd, (off_t)capacity) == 0 && fstat(fd, &file) == 0)
        base = mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, 0);
    if (base == MAP_FAILED) {
        close(fd);
        return;
    }
    madvise(base, capacity, MADV_DONTDUMP); /* a core dump would fill every hole */
    madvise(base, capacity, MADV_HUGEPAGE);
    pthread_atfork(NULL, NULL, on_fork);
    pool = (struct pool){base, capacity, fd, file.st_ino};
    add_hole((struct extent){0, capacity});
}

static struct extent take_recent(size_t bytes) {
    for (size_t k = recent_count; k-- > 0;) {
        struct extent found = recent[k];
        if (found.bytes >= bytes && found.bytes - bytes <= bytes / 4) {
            drop(recent, &recent_count, k);
            recent_bytes -= found.bytes;
            return found;
        }
    }
    return (struct extent){0, 0};
}

static struct extent take_hole(size_t bytes) {
    for (size_t k = 0; k < hole_count; k++) {
        struct extent found = {holes[k].offset, bytes};
        if (holes[k].bytes < bytes)
            continue;
        /* Reserving the pages makes exhaustion a failure here, and not a SIGBUS later. */
        if (fallocate(pool.fd, 0, (off_t)found.offset, (off_t)bytes))
            break;
        holes[k].offset += bytes;
        if ((holes[k].bytes -= bytes) == 0)
            drop(holes, &hole_count, k);
        return found;
    }
    return (struct extent){0, 0};
}

void *pool_allocate(size_t bytes, bool zeroed) {
    if (forked || bytes > SIZE_MAX / 2)
        return NULL;
    size_t whole = round_up(bytes + PREFIX + 1, (size_t)getpagesize());
    pthread_mutex_lock(&lock);
    if (!tried)
        open_pool();
    tried = true;
    struct extent found = take_recent(whole);
    bool used = found.bytes;
    if (!used)
        found = take_hole(whole);
    while (!found.bytes && recent_count && whole <= pool.capacity) { /* what was kept may be in the way */
        give_back_oldest();
        found = take_hole(whole);
    }
    pthread_mutex_unlock(&lock);
    if (!found.bytes)
        return NULL;
    char *start = pool.base + found.offset;
    memcpy(start, &found.bytes, sizeof found.bytes);
    if (zeroed && used)
        memset(start + PREFIX, 0, bytes);
    return start + PREFIX;
}

size_t pool_usable_bytes(const void *address) { return *(const size_t *)((const char *)address - PREFIX) - PREFIX; }

void pool_free(void *address) {
    if (forked) /* the pages are the parent's too */
        return;
    struct extent freed = {(size_t)((char *)address - PREFIX - pool.base), pool_usable_bytes(address) + PREFIX};
    pthread_mutex_lock(&lock);
    if (freed.bytes > RECENT_BYTES) {
        give_back(freed);
    } else {
        while (recent_count == RECENT_COUNT || recent_bytes + freed.bytes > RECENT_BYTES)
            give_back_oldest();
        recent[recent_count++] = freed;
        recent_bytes += freed.bytes;
    }
    pthread_mutex_unlock(&lock);
}

bool pool_holds(const void *address, size_t bytes) {
    size_t offset = (uintptr_t)address - (uintptr_t)pool.base;
    return offset < pool.capacity && bytes <= pool.capacity - offset;
}
