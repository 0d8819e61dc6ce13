/* Cross-memory attach: the kernel copies between two processes. These return 0 or an errno. */
#pragma once
#include "base/layout.h"

/* Two regions of equal size; the addresses of `remote` are those of process `pid`. */
int cma_copy(int pid, const struct region *local, const struct region *remote, bool writing);
int cma_copy_bytes(int pid, const void *local, uint64_t remote, size_t bytes, bool writing);
