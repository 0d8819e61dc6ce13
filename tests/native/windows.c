/* Threads that share the pool and one peer's windows, for TSan: `windows TURNS`. The peer is this process. A stand-in
 * for XPMEM maps parts of a file and really unmaps them, so that a window that is evicted while in use is a crash. */
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"
#include "node/window.h"
#include "os/pool.h"

enum { THREADS = 4, PLACES = 40 };

static int turns, file;
static atomic_int attached;
static struct process process = {.xpmem_segid = 1};
static struct peer peer;

static int64_t make(void *start, size_t size, int type, void *permit) {
    return (void)start, (void)size, (void)type, (void)permit, 1;
}
static int64_t get(int64_t id, int flags, int type, void *permit) { return (void)flags, (void)type, (void)permit, id; }
static int release(int64_t id) { return (void)id, 0; }
static void *attach(struct xpmem_addr where, size_t size, void *hint) {
    attached++;
    return mmap(hint, size, PROT_READ, MAP_SHARED, file, where.offset);
}
static int detach(void *address) {
    attached--;
    return munmap(address, HUGE_PAGE);
}

static struct window *open_place(uint64_t place) {
    struct window *window = window_acquire(&peer, BY_XPMEM, place * HUGE_PAGE, sizeof place);
    CHECK(window, "a window onto place %d", (int)place);
    return window;
}

static void close_place(struct window *window, uint64_t place) {
    CHECK(memcmp(window_at(window, place * HUGE_PAGE), &place, sizeof place) == 0, "place %d", (int)place);
    window_release(window);
}

static void lend_and_borrow(uint64_t *state) {
    size_t bytes = 1 + draw(state) % 100000, offset;
    struct file_identity pool;
    char *array = pool_allocate(bytes, true, draw(state) % 2 ? EXPLICIT : AUTOMATIC), mark = (char)(draw(state) | 1);
    CHECK(array && !array[bytes - 1] && pool_locate(array, bytes, &pool, &offset), "an array of %zu bytes", bytes);
    array[bytes - 1] = mark;
    window_publish_pool(&process, &pool);
    struct window *window = window_acquire(&peer, BY_MAPPED, offset, bytes);
    CHECK(window && window_at(window, offset)[bytes - 1] == mark, "the pool at %zu", offset);
    window_release(window);
    pool_free(array);
}

static void *work(void *seed) {
    uint64_t state = (uintptr_t)seed;
    for (int turn = 0; turn < turns; turn++) {
        lend_and_borrow(&state);
        uint64_t place = draw(&state) % PLACES;
        struct window *kept = open_place(place);
        for (uint64_t other = turn % 4 ? PLACES - 1 : 0; other < PLACES; other++)
            close_place(open_place(other), other);
        sched_yield();
        close_place(kept, place);
    }
    return NULL;
}

/* More than the pool keeps, so that the second round gets memory that it has given back. */
static void zeros_after_use(void) {
    enum { BYTES = 20 << 20 };
    for (int round = 0; round < 2; round++) {
        char *array = pool_allocate(BYTES, true, EXPLICIT);
        for (size_t at = 0; at < BYTES; at += 100000)
            CHECK(array[at]++ == 0, "byte %zu of zeros", at);
        pool_free(array);
    }
}

int main(int argc, char **argv) {
    pthread_t threads[THREADS];
    turns = argc > 1 ? atoi(argv[1]) : 200;
    zeros_after_use();
    process.pid = getpid();
    peer = PEER(&process);
    file = anonymous_file("places");
    for (uint64_t place = 0; place < PLACES; place++)
        CHECK(pwrite(file, &place, sizeof place, (off_t)(place * HUGE_PAGE)) > 0, "the file");
    xpmem_start(&(struct xpmem_library){make, release, get, release, attach, detach});
    for (uintptr_t k = 0; k < THREADS; k++)
        pthread_create(&threads[k], NULL, work, (void *)(k + 1));
    for (int k = 0; k < THREADS; k++)
        pthread_join(threads[k], NULL);
    CHECK(attached < PLACES / 2, "%d windows are cached", attached);
    window_close_all(&peer);
    CHECK(attached == 0, "%d windows are left", attached);
    printf("%d turns on %d threads: right\n", turns, THREADS);
}
