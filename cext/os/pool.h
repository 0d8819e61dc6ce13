/* The memory of shared arrays: one sparse anonymous file per process, which peers map through /proc. */
#pragma once
#include "api.h"

extern struct pool {
    char *base;
    size_t capacity;
    int fd;
    uint64_t inode;
} pool;

/* NULL when the pool is exhausted or can't exist, and in a forked child. */
void *pool_allocate(size_t bytes, bool zeroed);
void pool_free(void *address);
size_t pool_usable_bytes(const void *address);
