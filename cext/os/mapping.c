#include "os/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/layout.h"

int anonymous_file(const char *name) {
    enum { CLOSE_ON_EXEC = 1 };
    return (int)syscall(SYS_memfd_create, name, CLOSE_ON_EXEC);
}

bool file_is(const struct file_identity *file, int fd) {
    struct stat found;
    return fstat(fd, &found) == 0 && found.st_dev == file->device && found.st_ino == file->inode;
}

/* O_PATH doesn't open the file itself, which may by now be one of the program's own. */
int file_reopen(const struct file_identity *file, int pid) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, file->fd);
    int handle = open(path, O_PATH | O_CLOEXEC), fd = -1;
    if (handle < 0)
        return -1;
    snprintf(path, sizeof path, "/proc/self/fd/%d", handle);
    if (file_is(file, handle))
        fd = open(path, O_RDWR | O_CLOEXEC);
    else
        errno = EBADF;
    int error = errno;
    close(handle);
    errno = error;
    return fd;
}

char *mapping_create(int fd, size_t offset, size_t bytes) {
    int flags = MAP_FIXED | (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED) | MAP_NORESERVE;
    size_t slack = bytes < HUGE_PAGE ? 0 : HUGE_PAGE;
    char *room = mmap(NULL, bytes + slack, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED)
        return NULL;
    size_t before = slack ? (offset - (uintptr_t)room) % HUGE_PAGE : 0;
    char *start = mmap(room + before, bytes, PROT_READ | PROT_WRITE, flags, fd, (off_t)offset);
    if (start == MAP_FAILED) {
        munmap(room, bytes + slack);
        return NULL;
    }
    if (before)
        munmap(room, before);
    if (slack)
        munmap(start + bytes, slack - before);
    madvise(start, bytes, MADV_HUGEPAGE);
    if (fd >= 0)
        madvise(start, bytes, MADV_DONTDUMP); /* a core dump would fill every hole */
    return start;
}

size_t resource_limit(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) || limit.rlim_cur == RLIM_INFINITY ? SIZE_MAX : limit.rlim_cur;
}

size_t address_allowance(void) { return resource_limit(RLIMIT_AS) / 8; }
