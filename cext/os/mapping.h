/* Mappings, and the anonymous files behind them. */
#pragma once
#include "api.h"

enum { HUGE_PAGE = 2 << 20, POOL_PAGE_BITS = 21 /* enough to number those of shared arrays */ };

/* How other processes find a file that has no name. A program may close any descriptor, and its next file then gets
 * the same number, so the number alone proves nothing. */
struct file_identity {
    uint64_t device, inode;
    int fd;
};

/* memfd_create, which glibc lacks before 2.27. */
int anonymous_file(const char *name);

/* Whether `fd`, of this process, is that file. */
bool file_is(const struct file_identity *file, int fd);

/* A new descriptor, for reading and writing, of a file that the process `pid` has open. -1 with errno on failure. */
int file_reopen(const struct file_identity *file, int pid);

/* Maps a part of a file, or private memory if `fd` is -1, where huge pages fit. NULL with errno on failure. */
char *mapping_create(int fd, size_t offset, size_t bytes);

/* A resource's soft limit, or SIZE_MAX. */
size_t resource_limit(int resource);

/* How much of `ulimit -v` shared arrays may take, and as much again the windows onto peers. */
size_t address_allowance(void);
