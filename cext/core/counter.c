/* The statistics. api.h declares these. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "api.h"
#include "base/hot.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct counter *_Atomic newest;

struct counter *counter_newest(void) { return newest; }

struct counter *counter_for(int collective, const char *algorithm) {
    pthread_mutex_lock(&lock);
    struct counter *counter = newest;
    while (counter && (counter->collective != collective || strcmp(counter->algorithm, algorithm)))
        counter = counter->next;
    if (!counter && (counter = malloc(sizeof *counter + strlen(algorithm) + 1))) {
        const char *name = strcpy((char *)(counter + 1), algorithm);
        *counter = (struct counter){.collective = collective, .algorithm = name, .next = newest};
        newest = counter;
    }
    pthread_mutex_unlock(&lock);
    return counter;
}

HOT void counter_add(struct counter *counter, int transport, size_t bytes) {
    __atomic_fetch_add(&counter->calls[transport], 1, __ATOMIC_RELAXED);
    __atomic_fetch_add(&counter->bytes[transport], bytes, __ATOMIC_RELAXED);
}
