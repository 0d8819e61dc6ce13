#include "interpose/duplicates.h"

#include <search.h>

#include "engine/setup.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *requests;

static int compare(const void *one, const void *other) { return (one > other) - (one < other); }

/* One that can't be kept counts for good. */
void duplicates_add(mpi_handle request) {
    pthread_mutex_lock(&lock);
    setup_pending_duplicates++;
    tsearch((void *)request, &requests, compare);
    pthread_mutex_unlock(&lock);
}

void duplicates_remove(mpi_handle request) {
    pthread_mutex_lock(&lock);
    setup_pending_duplicates -= tdelete((void *)request, &requests, compare) != NULL;
    pthread_mutex_unlock(&lock);
}
