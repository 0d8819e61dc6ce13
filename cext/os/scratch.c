#include "os/scratch.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/layout.h"

enum { PAGE = 4096, KEPT = 8, KEPT_BYTES = 40 << 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct scratch kept[KEPT + 1]; /* oldest first */
static size_t kept_count, kept_bytes;

static struct scratch remove_kept(size_t index) {
    struct scratch found = kept[index];
    for (kept_count--; index < kept_count; index++)
        kept[index] = kept[index + 1];
    kept_bytes -= found.bytes;
    return found;
}

struct scratch scratch_take(size_t bytes) {
    struct scratch found = {NULL, round_up(bytes + 1, PAGE)};
    size_t best = KEPT;
    if (found.bytes <= SHORT_SCRATCH)
        return (struct scratch){aligned_alloc(PAGE, found.bytes), found.bytes};
    pthread_mutex_lock(&lock);
    for (size_t k = 0; k < kept_count; k++)
        if (kept[k].bytes >= bytes && (best == KEPT || kept[k].bytes <= kept[best].bytes))
            best = k;
    if (best < KEPT)
        found = remove_kept(best);
    pthread_mutex_unlock(&lock);
    /* The C library would keep what it had given out. */
    if (!found.start)
        found.start = mmap(NULL, found.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return found.start == MAP_FAILED ? (struct scratch){NULL, 0} : found;
}

void scratch_give_back(struct scratch *scratch) {
    if (scratch->bytes <= SHORT_SCRATCH) {
        free(scratch->start);
    } else if (scratch->bytes > KEPT_BYTES) {
        munmap(scratch->start, scratch->bytes);
    } else {
        pthread_mutex_lock(&lock);
        kept_bytes += (kept[kept_count++] = *scratch).bytes;
        while (kept_count > KEPT || kept_bytes > KEPT_BYTES) {
            struct scratch oldest = remove_kept(0);
            munmap(oldest.start, oldest.bytes);
        }
        pthread_mutex_unlock(&lock);
    }
    *scratch = (struct scratch){NULL, 0};
}
