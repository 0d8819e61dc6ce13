/* XPMEM: mapping any memory of another process. api.h declares the start. */
#pragma once
#include "api.h"

/* The id of this process's whole address space, or -1 without XPMEM. */
int64_t xpmem_segid(void);

/* Maps whole pages. `*apid` starts as -1, and is the right of access to that peer. NULL with errno on failure. */
char *xpmem_map(int64_t segid, int64_t *apid, uint64_t start, size_t bytes);
void xpmem_unmap(char *local);
void xpmem_forget(int64_t *apid);
