#include "interpose/names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hot.h"
#include "interpose/collectives.h"
#include "interpose/waits.h"

/* The sooner the engine starts, the later it ends: see engine/lifetime.c. */
static int initialise(struct name *name, uintptr_t *words) {
    int code = pass_on(name, words);
    const char *rank = getenv("PMI_RANK") ? getenv("PMI_RANK") : getenv("PMIX_RANK");
    if (!code && pass_serves_all && !pass_serves() && mpi_obstacle() && !(rank && atoi(rank)))
        fprintf(stderr, "acoll: can't use this MPI library: %s. All calls go to it.\n", mpi_obstacle());
    return code;
}

// clang-format off
#define COLLECTIVE(number, function, method, ...) \
    NAME(method, collectives_serve, number, false, false) NAME(I##function, collectives_serve, number, true, false) \
    NAME(method##_c, collectives_serve, number, false, true) NAME(I##function##_c, collectives_serve, number, true, true)
#define WAIT(name, what) NAME(name, waits_serve, WAIT_FOR_##what, false, false)
#define EACH_NAME \
    EACH_SIGNATURE(COLLECTIVE) \
    WAIT(Wait, ONE) WAIT(Waitall, ALL) WAIT(Waitany, ANY) WAIT(Waitsome, ANY) WAIT(Request_get_status, NOTHING) \
    WAIT(Test, NOTHING) WAIT(Testall, NOTHING) WAIT(Testany, NOTHING) WAIT(Testsome, NOTHING) \
    NAME(Init, initialise, 0, false, false) NAME(Init_thread, initialise, 0, false, false) \
    NAME(Comm_idup, collectives_note_duplicate, 0, false, false)
// clang-format on

#define NAME(name, ...) ONE(MPI_##name, __VA_ARGS__) ONE(PMPI_##name, __VA_ARGS__)

#define ONE(symbol, ...) mpi_function symbol;
EACH_NAME
#undef ONE

#define ONE(symbol, ...) symbol##_number,
enum { EACH_NAME NAMES };
#undef ONE

#define ONE(symbol, ...) {#symbol, symbol, __VA_ARGS__, NULL, false},
static struct name names[NAMES] = {EACH_NAME};
#undef ONE

/* A function may read more arguments than its caller has passed, as long as it makes nothing of them. */
#define ONE(symbol, ...)                                                                                               \
    int symbol(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f, uintptr_t g, uintptr_t h, \
               uintptr_t i, uintptr_t j) {                                                                             \
        struct name *name = &names[symbol##_number];                                                                   \
        uintptr_t words[MOST_WORDS] = {a, b, c, d, e, f, g, h, i, j};                                                  \
        return pass_is_inner(__builtin_return_address(0)) ? pass_on(name, words) : name->serve(name, words);           \
    }
EACH_NAME

const struct name *names_find(const char *text) {
    bool likely = !strncmp(text + (*text == 'P'), "MPI_", 4);
    for (const struct name *name = names; likely && name < names + NAMES; name++)
        if (!strcmp(name->text, text))
            return name;
    return NULL;
}
