/* Mappings of a peer's memory, by XPMEM or of its pool of shared arrays. They are cached, for all communicators. Any
 * thread may call these. */
#pragma once
#include <pthread.h>

#include "node/segment.h"
#include "os/mapping.h"

struct window {
    struct window *next; /* less recently used */
    struct peer *peer;
    char *local;
    uint64_t start, bytes; /* addresses for XPMEM, and offsets for the pool */
    int transport;
    unsigned users;
};

/* Another process of the node. */
struct peer {
    struct process *process;
    int64_t xpmem_apid;
    struct window *windows;
    pthread_mutex_t lock;

    /* For peer.c. */
    uint64_t token;
    struct peer *next;
    struct attachment *attachments;
    _Atomic int users;
    _Atomic unsigned tried, working;
};

#define PEER(record) ((struct peer){.process = (record), .xpmem_apid = -1, .lock = PTHREAD_MUTEX_INITIALIZER})

/* A window up to this size is worth having even where addresses are short. */
enum { SMALL_WINDOW = 256 << 10 };

/* By the owner, before it lends a shared array. */
void window_publish_pool(struct process *own, const struct file_identity *pool);

/* A window onto these bytes, which stays until it is released. NULL with errno on failure. */
struct window *window_acquire(struct peer *peer, int transport, uint64_t start, uint64_t bytes);
void window_release(struct window *window); /* or NULL */

static inline char *window_at(const struct window *window, uint64_t start) {
    return window->local + (start - window->start);
}

static inline bool window_holds(const struct window *window, const void *address) {
    return window && (uintptr_t)address - (uintptr_t)window->local < window->bytes;
}

/* For a probe: reads a word by XPMEM. */
bool window_peek(struct peer *peer, uint64_t address, uint64_t *word);

/* When nobody uses the peer any more. */
void window_close_all(struct peer *peer);
