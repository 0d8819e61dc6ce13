#include "os/pool.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/layout.h"
#include "os/chunk.h"

enum { OFD_GETLK = 36, OFD_SETLK = 37 }; /* which older glibcs don't name */

/* Huge pages have to be taken at once, where NumPy's come at their first touch. So these bound the memory of automatic
 * arrays that the program may never use: of zeros, which can't be told from used ones, and of the others. */
enum { MOST_ZEROS = 32 << 20, MOST_UNTOUCHED = 256 << 20 };

/* It starts a page, and the array follows. */
struct header {
    _Alignas(128) struct span span;
    size_t zeros;            /* its part of `eager_zeros` */
    uint64_t born, freed;    /* how many forks there had been */
    struct header *previous; /* in `held` */
    enum sharing sharing;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool used;
static bool is_child;
static size_t eager_zeros, explicit_arrays;

/* An explicit array that is freed has to stay while a child has it. So the child of fork k inherits a lock on byte k
 * of the file. A mapping holds that lock, and so lasts just as long as the child's and its children's view of the
 * arrays, whatever descriptors they close. */
static uint64_t forks, unwatched_forks; /* the second is 1 + the last one for which that failed */
static void *childs_lock;
static struct header *held;

static void *lock_for_child(void) {
    struct flock byte = {.l_type = F_RDLCK, .l_start = (off_t)forks, .l_len = 1};
    int fd = file_reopen(&chunk_file, getpid());
    if (fd < 0)
        return NULL;
    void *holder = fcntl(fd, OFD_SETLK, &byte) ? MAP_FAILED : mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0);
    close(fd);
    return holder == MAP_FAILED ? NULL : holder;
}

static bool a_child_has(const struct header *header) {
    struct flock bytes = {
        .l_type = F_WRLCK, .l_start = (off_t)header->born, .l_len = (off_t)(header->freed - header->born)};
    return header->sharing == EXPLICIT && bytes.l_len &&
           (header->born < unwatched_forks || !file_is(&chunk_file, chunk_file.fd) ||
            fcntl(chunk_file.fd, OFD_GETLK, &bytes) || bytes.l_type != F_UNLCK);
}

static void before_fork(void) {
    pthread_mutex_lock(&lock);
    if (is_child)
        return;
    chunk_copy_for_child();
    if (explicit_arrays && !(childs_lock = lock_for_child()))
        unwatched_forks = forks + 1;
    forks++;
}

static void in_parent(void) {
    if (childs_lock)
        munmap(childs_lock, 1);
    childs_lock = NULL;
    pthread_mutex_unlock(&lock);
}

static void in_child(void) {
    if (!is_child)
        chunk_adopt_copies();
    is_child = true;
    childs_lock = NULL;
    pthread_mutex_unlock(&lock);
}

static void start_using(void) { used = pthread_atfork(before_fork, in_parent, in_child) == 0; }

static void release(const struct header *header) {
    struct span span = header->span;
    eager_zeros -= header->zeros;
    chunk_release(&span);
}

static void release_what_children_left(void) {
    const struct header *kept = NULL;
    for (struct header **link = &held, *header; (header = *link);) {
        if ((kept && kept->born == header->born && kept->freed == header->freed) || a_child_has(header)) {
            kept = header;
            link = &header->previous;
        } else {
            *link = header->previous;
            release(header);
        }
    }
}

static struct header *allocate(size_t bytes, bool zeroed, enum sharing sharing) {
    enum contents contents = !zeroed ? ANY_CONTENTS : eager_zeros + bytes <= MOST_ZEROS ? ZEROS : LAZY_ZEROS;
    struct span span;
    /* Lazy pages would be small ones, and slow to fill. */
    if ((sharing == AUTOMATIC && (contents == LAZY_ZEROS || bytes >= MOST_UNTOUCHED)) ||
        !chunk_take(bytes, sharing == EXPLICIT, &span))
        return NULL;
    size_t absent = sharing == AUTOMATIC && !zeroed ? chunk_absent_bytes(&span) : 0;
    if ((absent && !chunk_untouched_below(absent, MOST_UNTOUCHED)) || !chunk_populate(&span, contents)) {
        chunk_release(&span);
        return NULL;
    }
    struct header *header = (struct header *)span.start;
    *header = (struct header){span, contents == ZEROS ? bytes : 0, .born = forks, .sharing = sharing};
    eager_zeros += header->zeros;
    explicit_arrays += sharing == EXPLICIT;
    return header;
}

void *pool_allocate(size_t bytes, bool zeroed, enum sharing sharing) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_using);
    if (!used || is_child || bytes > SIZE_MAX / 2)
        return NULL;
    pthread_mutex_lock(&lock);
    chunk_drop_copies();
    if (sharing == EXPLICIT)
        release_what_children_left();
    struct header *header = allocate(round_up(sizeof *header + bytes + 1, (size_t)getpagesize()), zeroed, sharing);
    pthread_mutex_unlock(&lock);
    return header ? header + 1 : NULL;
}

size_t pool_usable_bytes(const void *address) {
    const struct header *header = (const struct header *)address - 1;
    size_t offset;
    if ((uintptr_t)address % 4096 != sizeof *header) /* spares most ordinary arrays the lock */
        return 0;
    pthread_mutex_lock(&lock);
    bool ours = chunk_find(address, 0, &offset);
    pthread_mutex_unlock(&lock);
    return ours ? header->span.bytes - sizeof *header : 0;
}

void pool_free(void *address) {
    struct header *header = (struct header *)address - 1;
    if (is_child) { /* of an explicit array, this drops the child's view and leaves the contents */
        madvise(header, header->span.bytes, MADV_DONTNEED);
        return;
    }
    pthread_mutex_lock(&lock);
    chunk_drop_copies();
    explicit_arrays -= header->sharing == EXPLICIT;
    header->freed = forks;
    if (a_child_has(header)) {
        header->previous = held;
        held = header;
    } else {
        release(header);
    }
    pthread_mutex_unlock(&lock);
}

bool pool_locate(const void *start, size_t bytes, struct file_identity *file, size_t *offset) {
    if (!used || is_child)
        return false;
    pthread_mutex_lock(&lock);
    chunk_drop_copies();
    bool found = chunk_find(start, bytes, offset);
    *file = chunk_file;
    pthread_mutex_unlock(&lock);
    return found;
}

bool pool_holds(const void *address, size_t bytes) {
    return pool_locate(address, bytes, &(struct file_identity){0}, &(size_t){0});
}
