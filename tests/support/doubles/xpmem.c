/* A stand-in for libxpmem.so.0 that needs no kernel module, and refuses what the module refuses.
 *
 * Like the module, it fills an attachment on the first touch, and answers SIGBUS where the source has no page. Unlike
 * it, it can reach only memory that the source mapped from a file that it still has open, such as shared arrays.
 * XPMEM_DOUBLE_FAILS names a function that is to fail. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

struct xpmem_addr {
    int64_t apid;
    off_t offset;
};

enum { READ_ONLY = 1, READ_WRITE = 2, PERMIT_MODE = 1, MOST = 256, SEGID_TAG = 0x5e9, APID_TAG = 0xa91 };

static struct {
    int pid, protection;
} grants[MOST];

static struct attachment {
    char *local;
    size_t bytes;
    uint64_t source;
    int grant;
} attachments[MOST];

static struct sigaction previous;

/* For the tests to read. */
int double_attached, double_attaches, double_granted;

static int64_t fail(int error) {
    errno = error;
    return -1;
}

static bool told_to_fail(const char *function) {
    const char *name = getenv("XPMEM_DOUBLE_FAILS");
    return name && strcmp(name, function) == 0;
}

static bool aligned(uint64_t value) { return value % (uint64_t)getpagesize() == 0; }

static int open_by_inode(int pid, dev_t device, uint64_t inode) {
    for (int fd = 0; fd < 1024; fd++) {
        char path[64];
        struct stat file;
        snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, fd);
        if (stat(path, &file) == 0 && file.st_dev == device && file.st_ino == inode)
            return open(path, O_RDWR);
    }
    return -1;
}

/* Maps the part of the attachment that lies in the same mapping of the source as `wanted`. */
static bool fill(const struct attachment *attachment, uint64_t wanted) {
    char line[512], rights[8];
    int pid = grants[attachment->grant].pid;
    unsigned long start = 0, end = 0, offset = 0, inode = 0;
    unsigned major = 0, minor = 0;
    snprintf(line, sizeof line, "/proc/%d/maps", pid);
    FILE *maps = fopen(line, "r");
    while (maps && end <= wanted && fgets(line, sizeof line, maps))
        sscanf(line, "%lx-%lx %7s %lx %x:%x %lu", &start, &end, rights, &offset, &major, &minor, &inode);
    if (maps)
        fclose(maps);
    int fd =
        start <= wanted && wanted < end && rights[3] == 's' ? open_by_inode(pid, makedev(major, minor), inode) : -1;
    if (fd < 0)
        return false;
    uint64_t low = start > attachment->source ? start : attachment->source;
    uint64_t high = end < attachment->source + attachment->bytes ? end : attachment->source + attachment->bytes;
    void *filled =
        mmap(attachment->local + (low - attachment->source), high - low, grants[attachment->grant].protection,
             MAP_SHARED | MAP_FIXED, fd, (off_t)(offset + (low - start)));
    close(fd);
    return filled != MAP_FAILED;
}

static void on_fault(int signal, siginfo_t *info, void *context) {
    (void)context;
    for (const struct attachment *a = attachments; a < attachments + MOST; a++) {
        size_t offset = (uintptr_t)info->si_addr - (uintptr_t)a->local;
        if (a->local && offset < a->bytes) {
            if (!fill(a, a->source + offset))
                raise(SIGBUS);
            return;
        }
    }
    sigaction(signal, &previous, NULL);
}

int64_t xpmem_make(void *start, size_t size, int permit_type, void *permit) {
    bool everything = !start && size == (size_t)-1;
    if (told_to_fail("make"))
        return fail(ENOENT);
    if (permit_type != PERMIT_MODE || !size || !(everything || (aligned((uintptr_t)start) && aligned(size))))
        return fail(EINVAL);
    if (!everything || (uintptr_t)permit != 0600) /* valid, but not what acoll may ask for */
        abort();
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, &previous);
    return (int64_t)SEGID_TAG << 32 | getpid();
}

int xpmem_remove(int64_t segid) { return segid == ((int64_t)SEGID_TAG << 32 | getpid()) ? 0 : (int)fail(EACCES); }

int64_t xpmem_get(int64_t segid, int flags, int permit_type, void *permit) {
    if ((flags != READ_ONLY && flags != READ_WRITE) || permit_type != PERMIT_MODE || permit || segid >> 32 != SEGID_TAG)
        return fail(EINVAL);
    if (told_to_fail("get"))
        return fail(EACCES);
    for (int k = 0; k < MOST; k++) {
        if (!grants[k].pid) {
            grants[k].pid = (int)segid;
            grants[k].protection = flags == READ_ONLY ? PROT_READ : PROT_READ | PROT_WRITE;
            double_granted++;
            return (int64_t)APID_TAG << 32 | k;
        }
    }
    return fail(ENOMEM);
}

static bool is_granted(int64_t apid) {
    return apid >> 32 == APID_TAG && (uint32_t)apid < MOST && grants[(uint32_t)apid].pid;
}

int xpmem_release(int64_t apid) {
    if (!is_granted(apid))
        abort();
    grants[(uint32_t)apid].pid = 0;
    double_granted--;
    return 0;
}

void *xpmem_attach(struct xpmem_addr where, size_t size, void *hint) {
    const uint64_t top = where.offset < 1ll << 47 ? (1ull << 47) - 4096 : 1ull << 48;
    if (!is_granted(where.apid) || hint || !size || where.offset < 0 || !aligned((uint64_t)where.offset) ||
        size > top - (uint64_t)where.offset)
        return (void *)fail(EINVAL);
    for (struct attachment *a = attachments; a < attachments + MOST && !told_to_fail("attach"); a++) {
        if (!a->local) {
            char *local = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
            if (local == MAP_FAILED)
                break;
            *a = (struct attachment){local, size, (uint64_t)where.offset, (int)(uint32_t)where.apid};
            double_attached++;
            double_attaches++;
            return local;
        }
    }
    return (void *)fail(ENOMEM);
}

int xpmem_detach(void *address) {
    for (struct attachment *a = attachments; a < attachments + MOST; a++) {
        if (address && a->local == address) {
            a->local = NULL;
            double_attached--;
            return munmap(address, a->bytes);
        }
    }
    abort();
}
