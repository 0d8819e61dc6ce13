/* Takes the place of mremap as the hook of UCX 1.14 does: it knows of no fifth argument. */
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

void *mremap(void *start, size_t bytes, size_t new_bytes, int flags) {
    /* What the kernel then finds for the new address is chance. This one is never valid. */
    return (void *)syscall(SYS_mremap, start, bytes, new_bytes, (long)flags, 1L);
}
