/* A stand-in for libxpmem.so.0 that needs no kernel module, and behaves as the module does at its worst.
 *
 * It refuses what the module refuses, fills an attachment on the first touch, and answers SIGBUS where the source has
 * no page or has exited. The pages of a mapped file go stale after their first use, as the module's do once the kernel
 * has written the file back or another process has rewritten it. XPMEM_DOUBLE_FAILS names a function that is to fail.
 *
 * Without the kernel, private pages can't be shared, so they are copied by CMA. A rank tells a peer that it is done
 * with them by a store to acoll's segment. So that store is trapped: first the changed bytes go back, and the copies
 * go. */
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/uio.h>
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

enum { GRAIN = 256 << 10, PIECES = 1024 };

static struct copy {
    struct copy *next;
    char *local;
    uint64_t source;
    size_t bytes;
    int pid;
    bool of_file;
    char original[];
} *copies;

static bool trapping;
static struct sigaction previous;
static atomic_flag busy;

static bool lock(void) {
    while (atomic_flag_test_and_set(&busy))
        sched_yield();
    return true;
}

static void unlock(bool *locked) { (void)locked, atomic_flag_clear(&busy); }

#define LOCKED __attribute__((cleanup(unlock))) bool locked = lock()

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

struct mapping {
    unsigned long start, end, inode;
    char rights[8], line[512];
};

static FILE *open_maps(int pid) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/maps", pid);
    return fopen(path, "r");
}

static bool next_mapping(FILE *maps, struct mapping *m) {
    return maps && fgets(m->line, sizeof m->line, maps) &&
           sscanf(m->line, "%lx-%lx %7s %*x %*s %lu", &m->start, &m->end, m->rights, &m->inode) == 4;
}

static bool find_mapping(int pid, uint64_t address, struct mapping *mapping) {
    FILE *maps = open_maps(pid);
    bool found = false;
    while (!found && next_mapping(maps, mapping))
        found = mapping->start <= address && address < mapping->end;
    if (maps)
        fclose(maps);
    return found;
}

static bool is_segment(const struct mapping *m) { return strstr(m->line, "/SYSV"); }

static bool is_alive(int pid) {
    FILE *maps = open_maps(pid);
    bool alive = next_mapping(maps, &(struct mapping){0});
    if (maps)
        fclose(maps);
    return alive;
}

static void protect_segments(int protection) {
    FILE *maps = open_maps(getpid());
    for (struct mapping m; next_mapping(maps, &m);)
        if (is_segment(&m) && m.rights[0] == 'r')
            mprotect((void *)m.start, m.end - m.start, protection);
    fclose(maps);
    trapping = !(protection & PROT_WRITE);
}

static void hide(char *local, size_t bytes) {
    mmap(local, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
}

static void write_back(const struct copy *copy) {
    static struct iovec here[PIECES], there[PIECES];
    unsigned long count = 0;
    for (size_t at = 0, end; at < copy->bytes; at = end + 1) {
        for (end = at; end < copy->bytes && copy->local[end] != copy->original[end];)
            end++;
        if (end > at) {
            here[count] = (struct iovec){copy->local + at, end - at};
            there[count++] = (struct iovec){(void *)(copy->source + at), end - at};
        }
        if (count == PIECES || end + 1 >= copy->bytes) {
            process_vm_writev(copy->pid, here, count, there, count, 0);
            count = 0;
        }
    }
}

static void settle(void) {
    for (struct copy *copy; (copy = copies); free(copy)) {
        copies = copy->next;
        if (!copy->of_file)
            mprotect(copy->local, copy->bytes, PROT_READ);
        write_back(copy);
        if (!copy->of_file)
            hide(copy->local, copy->bytes);
    }
    if (trapping)
        protect_segments(PROT_READ | PROT_WRITE);
}

/* Copies the part of a grain that lies in the same mapping of the source as `wanted`. */
static bool fill(const struct attachment *attachment, uint64_t wanted) {
    int pid = grants[attachment->grant].pid;
    struct mapping mapping;
    if (!find_mapping(pid, wanted, &mapping))
        return false;
    uint64_t low = MAX(MAX(mapping.start, attachment->source), wanted / GRAIN * GRAIN);
    uint64_t high = MIN(MIN(mapping.end, attachment->source + attachment->bytes), wanted / GRAIN * GRAIN + GRAIN);
    size_t bytes = high - low;
    struct copy *copy = malloc(sizeof *copy + bytes);
    *copy = (struct copy){copies, attachment->local + (low - attachment->source),
                          low,    bytes,
                          pid,    .of_file = mapping.inode && !strstr(mapping.line, "acoll-")};
    struct iovec here = {copy->original, bytes}, there = {(void *)low, bytes};
    if (process_vm_readv(pid, &here, 1, &there, 1, 0) != (ssize_t)bytes) {
        free(copy);
        return false;
    }
    char *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(memcpy(pages, copy->original, bytes), bytes, grants[attachment->grant].protection);
    mremap(pages, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, copy->local);
    copies = copy;
    if (!trapping && !is_segment(&mapping)) /* a probe reads that, and other probes write to it */
        protect_segments(PROT_READ);
    return true;
}

/* A page past the end of a file gives a real SIGBUS, with its address. */
static void poison(char *address) {
    int empty = memfd_create("empty", 0);
    size_t page = (size_t)getpagesize();
    mmap(address - (uintptr_t)address % page, page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, empty, 0);
    close(empty);
}

static bool repair(char *address) {
    struct mapping mapping;
    for (const struct copy *copy = copies; copy; copy = copy->next)
        if ((size_t)(address - copy->local) < copy->bytes) /* by another thread */
            return true;
    for (const struct attachment *a = attachments; a < attachments + MOST; a++) {
        if (a->local && (size_t)(address - a->local) < a->bytes) {
            int tries = 4; /* a list of mappings that changes while it is read may lack some */
            while (tries && !fill(a, a->source + (size_t)(address - a->local)))
                tries--;
            if (!tries)
                poison(address);
            return true;
        }
    }
    settle();
    return find_mapping(getpid(), (uintptr_t)address, &mapping) && is_segment(&mapping) && mapping.rights[1] == 'w';
}

static void on_fault(int signal, siginfo_t *info, void *context) {
    LOCKED;
    int error = errno;
    (void)context;
    if (!repair(info->si_addr))
        sigaction(signal, &previous, NULL);
    errno = error;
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
    LOCKED;
    if ((flags != READ_ONLY && flags != READ_WRITE) || permit_type != PERMIT_MODE || permit || segid >> 32 != SEGID_TAG)
        return fail(EINVAL);
    if (told_to_fail("get"))
        return fail(EACCES);
    if (!is_alive((int)segid))
        return fail(ENOENT);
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
    LOCKED;
    if (!is_granted(apid))
        abort();
    grants[(uint32_t)apid].pid = 0;
    double_granted--;
    return 0;
}

void *xpmem_attach(struct xpmem_addr where, size_t size, void *hint) {
    LOCKED;
    const uint64_t top = where.offset < 1ll << 47 ? (1ull << 47) - 4096 : 1ull << 48;
    if (!is_granted(where.apid) || hint || !size || where.offset < 0 || !aligned((uint64_t)where.offset) ||
        size > top - (uint64_t)where.offset)
        return (void *)fail(EINVAL);
    if (!is_alive(grants[(uint32_t)where.apid].pid))
        return (void *)fail(ENOENT);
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
    LOCKED;
    settle();
    for (struct attachment *a = attachments; a < attachments + MOST; a++) {
        if (address && a->local == address) {
            a->local = NULL;
            double_attached--;
            return munmap(address, a->bytes);
        }
    }
    abort();
}
