#include "node/window.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/xpmem.h"

enum { LEAST_POOL_WINDOW = 256 << 20, XPMEM_GRAIN = 2 << 20 };

int window_open_descriptor(int pid, int fd) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, fd);
    return open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
}

/* The pool fills from its start, so one window that doubles as needed serves all its arrays. */
static struct window map_pool(const struct process *process, uint64_t end) {
    struct window window = {.bytes = LEAST_POOL_WINDOW, .transport = BY_MAPPED};
    struct stat file;
    int fd = window_open_descriptor(process->pid, process->pool_fd), error = ERANGE;
    if (fd < 0)
        return window;
    if (fstat(fd, &file) == 0 && file.st_ino == process->pool_inode && end <= (uint64_t)file.st_size) {
        while (window.bytes < end)
            window.bytes *= 2;
        window.bytes = least(window.bytes, (size_t)file.st_size);
        void *local = mmap(NULL, window.bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, 0);
        error = errno;
        if (local != MAP_FAILED) {
            madvise(local, window.bytes, MADV_DONTDUMP);
            window.local = local;
        }
    }
    close(fd);
    errno = error;
    return window;
}

/* A coarse window serves neighbouring arrays too, but may pass the top of the address space. */
static struct window map_xpmem(struct peer *peer, uint64_t start, uint64_t end) {
    size_t grains[] = {XPMEM_GRAIN, (size_t)getpagesize()};
    struct window window = {.transport = BY_XPMEM};
    for (int k = 0; k < 2 && !window.local; k++) {
        window.start = start / grains[k] * grains[k];
        window.bytes = round_up(end, grains[k]) - window.start;
        window.local = xpmem_map(peer->process->xpmem_segid, &peer->xpmem_apid, window.start, window.bytes);
    }
    return window;
}

static void close_window(struct window *window) {
    if (window->local && window->transport == BY_XPMEM)
        xpmem_unmap(window->local);
    else if (window->local)
        munmap(window->local, window->bytes);
    window->local = NULL;
}

static bool covers(const struct window *window, int transport, uint64_t start, uint64_t end) {
    return window->local && window->transport == transport && start >= window->start &&
           end <= window->start + window->bytes;
}

char *window_find(struct peer *peer, int transport, uint64_t start, uint64_t bytes) {
    struct window *windows = peer->windows;
    uint64_t end = start + bytes;
    int k = 0;
    if (end < start || end > INT64_MAX) {
        errno = ERANGE;
        return NULL;
    }
    while (k < WINDOWS && !covers(&windows[k], transport, start, end))
        k++;
    if (k == WINDOWS) {
        close_window(&windows[--k]);
        windows[k] = transport == BY_MAPPED ? map_pool(peer->process, end) : map_xpmem(peer, start, end);
        if (!windows[k].local)
            return NULL;
    }
    if (k) {
        struct window found = windows[k];
        memmove(windows + 1, windows, (size_t)k * sizeof found);
        windows[0] = found;
    }
    return windows[0].local + (start - windows[0].start);
}

void window_close_all(struct peer *peer) {
    for (int k = 0; k < WINDOWS; k++)
        close_window(&peer->windows[k]);
    xpmem_forget(&peer->xpmem_apid);
}
