#include "node/arena.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include "base/hot.h"
#include "os/machine.h"
#include "os/process.h"

/* Each segment is twice the last, so addresses are taken in proportion to the communicators. The areas that were
 * given back last keep their pages, for the next ones. */
enum { FIRST_AREAS = 2, MOST_AREAS = 64, WARM = 4 };

struct spare {
    struct area *area;
    struct place place;
    int peers;
};

struct spares {
    struct spare *list; /* oldest first */
    size_t count, room;
};

/* A segment of areas, and the one of their stores. */
struct pair {
    struct pair *next;
    struct stores *stores;
    int id, stores_id, count;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct spares recent, cold;
static struct process *_Atomic process;
static struct pair *pairs;
static struct place first;
static int next_areas = FIRST_AREAS;

struct process *arena_process(void) { return process; }

struct segment *arena_attach(int id, size_t *bytes) {
    struct shmid_ds facts;
    struct segment *segment = shmctl(id, IPC_STAT, &facts) ? (void *)-1 : shmat(id, NULL, 0);
    if (segment == (void *)-1)
        return NULL;
    madvise(segment, facts.shm_segsz, MADV_DONTDUMP);   /* a core dump would fill every hole */
    madvise(segment, facts.shm_segsz, MADV_NOHUGEPAGE); /* and so would a huge page around each area */
    *bytes = facts.shm_segsz - least(facts.shm_segsz, sizeof *segment);
    return segment;
}

static void add(struct spares *spares, struct spare spare) {
    struct spare *list = spares->list;
    if (spares->count == spares->room && (list = realloc(list, (2 * spares->room + 8) * sizeof spare)))
        *spares = (struct spares){list, spares->count, 2 * spares->room + 8};
    if (list)
        list[spares->count++] = spare;
}

static struct spare take(struct spares *spares, size_t index) {
    struct spare spare = spares->list[index];
    memmove(spares->list + index, spares->list + index + 1, (--spares->count - index) * sizeof spare);
    return spare;
}

/* Linux lets others attach a segment that is marked for removal, so no end of this process leaves it behind. */
static void *make_segment(size_t bytes, int *id) {
    *id = shmget(IPC_PRIVATE, sizeof(struct segment) + bytes, 0600);
    struct segment *segment = *id < 0 ? NULL : arena_attach(*id, &bytes);
    if (*id >= 0)
        shmctl(*id, IPC_RMID, NULL);
    if (!segment)
        return NULL;
    if (!process)
        first = (struct place){.token = machine_random(), .first_segment = *id};
    segment->process =
        (struct process){.token = first.token, .pid = process_id(), .address = (uintptr_t)segment, .xpmem_segid = -1};
    process = process ? process : &segment->process;
    return segment->items;
}

static void grow(void) {
    struct pair *pair = calloc(1, sizeof *pair);
    struct area *areas = pair ? make_segment((size_t)next_areas * sizeof *areas, &pair->id) : NULL;
    if (!areas)
        return free(pair);
    pair->count = next_areas;
    pair->next = pairs;
    pairs = pair;
    for (int k = next_areas; k-- > 0;)
        add(&cold, (struct spare){&areas[k], {first.token, first.first_segment, pair->id, k}, 0});
    next_areas = (int)least(2 * (size_t)next_areas, MOST_AREAS);
}

static struct pair *pair_at(const struct place *place) {
    struct pair *pair = pairs;
    while (pair->id != place->segment)
        pair = pair->next;
    return pair;
}

struct stores *arena_stores(const struct place *place, int *id) {
    pthread_mutex_lock(&lock);
    struct pair *pair = pair_at(place);
    if (!pair->stores)
        pair->stores = make_segment((size_t)pair->count * sizeof *pair->stores, &pair->stores_id);
    struct stores *stores = pair->stores ? &pair->stores[place->index] : NULL;
    *id = pair->stores_id;
    pthread_mutex_unlock(&lock);
    return stores;
}

/* Where pages are larger than its alignment, only those within it can go. */
static void drop_pages(void *start, size_t bytes) {
    uintptr_t page = (uintptr_t)getpagesize(), low = round_up((uintptr_t)start, page),
              high = ((uintptr_t)start + bytes) / page * page;
    if (low < high)
        madvise((void *)low, high - low, MADV_REMOVE);
}

static bool is_released(const struct spare *spare) {
    return atomic_load_explicit(&spare->area->released, memory_order_acquire) >= spare->peers;
}

HOT struct area *arena_take(struct place *place) {
    struct spare found = {0};
    pthread_mutex_lock(&lock);
    for (size_t k = recent.count; !found.area && k-- > 0;)
        if (is_released(&recent.list[k]))
            found = take(&recent, k);
    if (!found.area && !cold.count)
        grow();
    if (!found.area && cold.count)
        found = take(&cold, cold.count - 1);
    pthread_mutex_unlock(&lock);
    *place = found.place;
    return found.area;
}

HOT void arena_give_back(struct area *area, const struct place *place, int peers) {
    pthread_mutex_lock(&lock);
    add(&recent, (struct spare){area, *place, peers});
    for (size_t k = recent.count > WARM ? recent.count - WARM : 0; k-- > 0;) {
        if (!is_released(&recent.list[k]))
            continue;
        struct spare spare = take(&recent, k);
        struct stores *stores = pair_at(&spare.place)->stores;
        drop_pages(spare.area, sizeof *spare.area);
        if (stores)
            drop_pages(&stores[spare.place.index], sizeof *stores);
        add(&cold, spare);
    }
    pthread_mutex_unlock(&lock);
}
