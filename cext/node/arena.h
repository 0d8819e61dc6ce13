/* A process's part of a node's shared memory. Any thread may call these, also without Python. */
#pragma once
#include <pthread.h>

#include "node/segment.h"
#include "os/mapping.h"

struct extent {
    char *start;
    size_t bytes;
    const struct area *keeper; /* if set, the extent is in use until `keeper->released` reaches `peers` */
    int peers;
    bool reserved;
};

struct arena {
    pthread_mutex_t lock;
    char *file; /* where the whole file is mapped */
    struct file_identity identity;
    char *next, *end;        /* what has never been taken */
    struct extent *returned; /* oldest first */
    size_t returned_count, returned_room;
};

/* False if the arena's descriptor no longer is its file, since the program has closed it. */
bool arena_has_file(const struct arena *arena);

/* Gives the bytes their pages, so that exhaustion is a failure here, and no SIGBUS later. */
bool arena_reserve(const struct arena *arena, const char *start, size_t bytes);

/* NULL if there is no room or no memory. The contents are undefined. */
void *arena_take(struct arena *arena, size_t bytes);

/* Takes back an area, and with it `bulk` unless that is NULL, once `peers` members have released the area. */
void arena_give_back(struct arena *arena, struct area *area, size_t bytes, struct bulk *bulk, int peers);
