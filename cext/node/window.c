#include "node/window.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/sigbus.h"
#include "os/xpmem.h"

enum { IDLE_WINDOWS = 8, LEAST_POOL_WINDOW = 32 << 20 };

static atomic_size_t addresses; /* of all windows */

/* Threads that get here together store the same. */
void window_publish_pool(struct process *own, const struct file_identity *pool) {
    if (atomic_load_explicit(&own->pool_inode, memory_order_acquire))
        return;
    atomic_store_explicit(&own->pool_fd, pool->fd, memory_order_relaxed);
    atomic_store_explicit(&own->pool_device, pool->device, memory_order_relaxed);
    atomic_store_explicit(&own->pool_inode, pool->inode, memory_order_release);
}

static char *map_pool(const struct process *process, uint64_t start, size_t bytes, uint64_t end) {
    struct file_identity pool = {.inode = atomic_load_explicit(&process->pool_inode, memory_order_acquire)};
    pool.device = atomic_load_explicit(&process->pool_device, memory_order_relaxed);
    pool.fd = atomic_load_explicit(&process->pool_fd, memory_order_relaxed);
    struct stat file;
    int fd = file_reopen(&pool, process->pid);
    if (fd < 0)
        return NULL;
    errno = ERANGE;
    char *local = fstat(fd, &file) == 0 && end <= (uint64_t)file.st_size ? mapping_create(fd, start, bytes) : NULL;
    int error = errno;
    close(fd);
    errno = error;
    return local;
}

static void close_idle(struct peer *peer, int kept) {
    for (struct window **link = &peer->windows, *window; (window = *link);) {
        if (window->users || kept-- > 0) {
            link = &window->next;
            continue;
        }
        if (window->transport == BY_XPMEM)
            xpmem_unmap(window->local);
        else
            munmap(window->local, window->bytes);
        addresses -= window->bytes;
        *link = window->next;
        free(window);
    }
}

static bool map(struct window *window, uint64_t start, uint64_t end, size_t grain, size_t allowance) {
    struct peer *peer = window->peer;
    window->start = start / grain * grain;
    window->bytes = round_up(end, grain) - window->start;
    errno = ENOMEM;
    if (addresses + window->bytes <= allowance)
        window->local = window->transport == BY_MAPPED
                            ? map_pool(peer->process, window->start, window->bytes, end)
                            : xpmem_map(peer->process->xpmem_segid, &peer->xpmem_apid, window->start, window->bytes);
    addresses += window->local ? window->bytes : 0;
    return window->local;
}

/* A wide window serves other arrays too: the pool fills from its start, so one that doubles as needed serves all. But
 * it may not fit under `ulimit -v`, and one of XPMEM may pass the top of the address space. */
static struct window *create(struct peer *peer, int transport, uint64_t start, uint64_t end) {
    size_t wide = transport == BY_MAPPED ? LEAST_POOL_WINDOW : HUGE_PAGE, allowance = address_allowance();
    struct window *window = malloc(sizeof *window);
    if (!window)
        return NULL;
    *window = (struct window){.peer = peer, .transport = transport};
    while (transport == BY_MAPPED && wide < end)
        wide *= 2;
    close_idle(peer, IDLE_WINDOWS - 1);
    if (map(window, start, end, wide, allowance) || map(window, start, end, SMALL_WINDOW, allowance))
        return window;
    if (end - start <= SMALL_WINDOW || end - start <= allowance / 2) {
        close_idle(peer, 0);
        if (map(window, start, end, (size_t)getpagesize(), end - start <= SMALL_WINDOW ? SIZE_MAX : allowance))
            return window;
    }
    free(window);
    return NULL;
}

struct window *window_acquire(struct peer *peer, int transport, uint64_t start, uint64_t bytes) {
    struct window **link = &peer->windows, *window;
    uint64_t end = start + bytes;
    if (end < start || end > INT64_MAX) {
        errno = ERANGE;
        return NULL;
    }
    pthread_mutex_lock(&peer->lock);
    while ((window = *link) &&
           !(window->transport == transport && start >= window->start && end <= window->start + window->bytes))
        link = &window->next;
    if (window)
        *link = window->next;
    if (window || (window = create(peer, transport, start, end))) {
        window->next = peer->windows;
        peer->windows = window;
        window->users++;
    }
    pthread_mutex_unlock(&peer->lock);
    return window;
}

void window_release(struct window *window) {
    if (!window)
        return;
    struct peer *peer = window->peer;
    pthread_mutex_lock(&peer->lock);
    window->users--;
    pthread_mutex_unlock(&peer->lock);
}

struct peek {
    const uint64_t *from;
    uint64_t word;
};

static void read_word(void *argument) {
    struct peek *peek = argument;
    peek->word = *peek->from;
}

static bool is_inside(const void *window, const void *address) { return window_holds(window, address); }

bool window_peek(struct peer *peer, uint64_t address, uint64_t *word) {
    struct window *window = window_acquire(peer, BY_XPMEM, address, sizeof *word);
    if (!window)
        return false;
    struct peek peek = {(const uint64_t *)window_at(window, address), 0};
    sigbus_catch();
    bool read = !sigbus_guard(&(struct guarded){read_word, &peek, is_inside, window});
    sigbus_release();
    window_release(window);
    *word = peek.word;
    return read;
}

void window_close_all(struct peer *peer) {
    close_idle(peer, 0);
    xpmem_forget(&peer->xpmem_apid);
}
