#include "interpose/duplicates.h"

#include <stdlib.h>

#include "engine/setup.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct duplicate {
    mpi_handle request; /* it may be here twice, if a thread has got it anew before another removes it */
    struct duplicate *next;
} *newest;

/* With the lock. */
static struct duplicate **link_to(mpi_handle request) {
    struct duplicate **link = &newest;
    while (*link && (*link)->request != request)
        link = &(*link)->next;
    return link;
}

/* One that can't be kept counts for good. */
void duplicates_add(mpi_handle request) {
    struct duplicate *added = malloc(sizeof *added);
    pthread_mutex_lock(&lock);
    setup_pending_duplicates++;
    if (added) {
        *added = (struct duplicate){request, newest};
        newest = added;
    }
    pthread_mutex_unlock(&lock);
}

bool duplicates_include(mpi_handle request) {
    pthread_mutex_lock(&lock);
    bool found = *link_to(request);
    pthread_mutex_unlock(&lock);
    return found;
}

void duplicates_remove(mpi_handle request) {
    pthread_mutex_lock(&lock);
    struct duplicate **link = link_to(request), *found = *link;
    if (found) {
        *link = found->next;
        setup_pending_duplicates--;
    }
    pthread_mutex_unlock(&lock);
    free(found);
}
