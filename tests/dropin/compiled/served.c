/* Linked into each program, in whatever language. */
#include <dlfcn.h>

#include "api.h"

/* How many of this process's calls acoll's own algorithms have served. */
int served(void) {
    struct counter *(*newest)(void) = dlsym(RTLD_DEFAULT, "acoll_counter_newest");
    uint64_t calls = 0;
    for (const struct counter *counter = newest ? newest() : NULL; counter; counter = counter->next)
        for (int transport = 0; transport < TRANSPORTS; transport++)
            calls += transport == BY_MPI ? 0 : counter->calls[transport];
    return (int)calls;
}
