#include "os/maps.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* The kernel's `struct procmap_query`, which came with Linux 6.11. */
struct query {
    uint64_t size, flags, address;
    uint64_t start, end, rights, page_bytes, offset, inode;
    uint32_t major, minor, name_bytes, build_id_bytes;
    uint64_t name, build_id;
};

enum { SHARED = 8, LIST_FROM = 256 << 10 };
#define QUERY _IOWR('f', 17, struct query)

static const char PATH[] = "/proc/self/maps";
static int maps = -1; /* if the program closes it, whatever takes its number refuses the query */
static uintptr_t heap_start = UINTPTR_MAX;

static bool query(int fd, uintptr_t address, struct query *answer) {
    *answer = (struct query){.size = sizeof *answer, .address = address};
    return ioctl(fd, QUERY, answer) == 0;
}

/* Adds a mapping to the range, which is to grow from `start`. */
static void extend(struct range *range, uintptr_t start, uintptr_t low, uintptr_t high) {
    *range = (struct range){low <= start ? low : range->start, high};
}

/* Older kernels have to print the list. It ascends, and arrays mostly lie below the libraries, so little is read. */
static bool listed(uintptr_t start, uintptr_t end, struct range *found) {
    FILE *list = fopen(PATH, "re");
    char *line = NULL, rights[5];
    size_t room = 0;
    *found = (struct range){start, start};
    while (list && found->end < end && getline(&line, &room, list) > 0) {
        char *rest;
        uint64_t low = strtoull(line, &rest, 16), high = strtoull(rest + 1, &rest, 16), inode;
        if (high <= found->end)
            continue;
        if (low > found->end || sscanf(rest, "%4s %*s %*s %" SCNu64, rights, &inode) != 2 || inode || rights[3] != 'p')
            break;
        extend(found, start, low, high);
    }
    free(line);
    if (list)
        fclose(list);
    return found->end >= end;
}

static void start_looking(void) {
    uintptr_t heap_end = (uintptr_t)sbrk(0);
    struct range heap;
    int fd = open(PATH, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && query(fd, (uintptr_t)&maps, &(struct query){0}))
        maps = fd;
    else if (fd >= 0)
        close(fd);
    if (listed(heap_end - 1, heap_end, &heap))
        heap_start = heap.start;
}

bool maps_anonymous(const void *address, size_t bytes, struct range *known) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    uintptr_t start = (uintptr_t)address, end = start + bytes;
    pthread_once(&once, start_looking);
    if ((start >= known->start && end <= known->end) || (start >= heap_start && end <= (uintptr_t)sbrk(0)))
        return true;
    *known = (struct range){start, start};
    for (struct query found; known->end < end; extend(known, start, found.start, found.end)) {
        if (maps < 0 || !query(maps, known->end, &found))
            return bytes >= LIST_FROM && listed(start, end, known);
        if (found.inode || found.rights & SHARED)
            return false;
    }
    return true;
}
