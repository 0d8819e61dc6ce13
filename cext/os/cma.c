#include "os/cma.h"

#include <errno.h>
#include <sys/uio.h>

/* The kernel takes at most 1024 pieces and just under 2 GiB in one call. */
enum { PIECES = 256, CALL_BYTES = 1 << 30 };

/* Lists up to `*bytes` bytes without moving the cursor, and sets `*bytes` to what was listed. */
static unsigned long list(struct iovec *pieces, struct cursor cursor, size_t *bytes) {
    unsigned long count = 0;
    size_t listed = 0;
    for (; count < PIECES && listed < *bytes; count++) {
        pieces[count].iov_len = *bytes - listed;
        pieces[count].iov_base = cursor_take(&cursor, &pieces[count].iov_len);
        listed += pieces[count].iov_len;
    }
    *bytes = listed;
    return count;
}

static void advance(struct cursor *cursor, size_t bytes) {
    while (bytes) {
        size_t piece = bytes;
        cursor_take(cursor, &piece);
        bytes -= piece;
    }
}

int cma_copy(int pid, const struct region *local, const struct region *remote, bool writing) {
    struct iovec here[PIECES], there[PIECES];
    struct cursor near, far;
    cursor_start(&near, local);
    cursor_start(&far, remote);
    for (size_t left = local->bytes; left;) {
        size_t bytes = least(left, CALL_BYTES);
        unsigned long near_count = list(here, near, &bytes), far_count = list(there, far, &bytes);
        ssize_t moved = (writing ? process_vm_writev : process_vm_readv)(pid, here, near_count, there, far_count, 0);
        if (moved <= 0)
            return moved ? errno : EFAULT;
        if ((left -= (size_t)moved)) {
            advance(&near, (size_t)moved);
            advance(&far, (size_t)moved);
        }
    }
    return 0;
}

int cma_copy_bytes(int pid, const void *local, uint64_t remote, size_t bytes, bool writing) {
    struct region near, far;
    region_set(&near, local, bytes);
    region_set(&far, (void *)(uintptr_t)remote, bytes);
    return cma_copy(pid, &near, &far, writing);
}
