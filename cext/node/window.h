/* A bounded cache of mappings of one peer's memory, by XPMEM or of its pool of shared arrays. */
#pragma once
#include "node/segment.h"

/* A mapping of a peer's memory. */
struct window {
    char *local;
    uint64_t start, bytes;
    int transport;
};

enum { WINDOWS = 4 };

/* Another process of the node. */
struct peer {
    struct process *process;
    int64_t xpmem_apid;
    struct window windows[WINDOWS]; /* most recently used first */
};

/* Where the peer's bytes appear here; `start` is an address for XPMEM, and an offset for the pool. The two latest
 * answers stay valid. NULL with errno on failure. */
char *window_find(struct peer *peer, int transport, uint64_t start, uint64_t bytes);

void window_close_all(struct peer *peer);

/* Opens a descriptor of another process for reading and writing; -1 with errno on failure. */
int window_open_descriptor(int pid, int fd);
