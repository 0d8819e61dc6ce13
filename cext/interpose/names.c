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
#define SIZES(name, number, form) \
    NAME(name, collectives_serve, number, form, false) NAME(name##_c, collectives_serve, number, form, true)
#define COLLECTIVE(number, function, method, ...) \
    SIZES(method, number, BLOCKING) SIZES(I##function, number, NONBLOCKING) SIZES(method##_init, number, PERSISTENT)
#define PLAIN(name, serve, detail) NAME(name, serve, detail, BLOCKING, false)
#define WAIT(name, what, where) PLAIN(name, waits_serve, WAIT_FOR_##what + WAIT_ON_##where)
#define TOPOLOGY(name, place) PLAIN(name, collectives_make_topology, place)
#define EACH_NAME \
    EACH_SIGNATURE(COLLECTIVE) \
    WAIT(Wait, ALL, POINTER) WAIT(Waitall, ALL, ARRAY) WAIT(Waitany, ANY, ARRAY) WAIT(Waitsome, ANY, ARRAY) \
    WAIT(Test, NOTHING, POINTER) WAIT(Testall, NOTHING, ARRAY) WAIT(Testany, NOTHING, ARRAY) \
    WAIT(Testsome, NOTHING, ARRAY) WAIT(Request_get_status, NOTHING, VALUE) \
    WAIT(Request_get_status_all, NOTHING, ARRAY) WAIT(Request_get_status_any, NOTHING, ARRAY) \
    WAIT(Request_get_status_some, NOTHING, ARRAY) /* libacoll.map hides these three, which few libraries have */ \
    PLAIN(Start, waits_start, WAIT_ON_POINTER) PLAIN(Startall, waits_start, WAIT_ON_ARRAY) \
    PLAIN(Request_free, waits_free, 0) PLAIN(Iprobe, waits_probe, 0) PLAIN(Improbe, waits_probe, 0) \
    TOPOLOGY(Cart_create, 5) TOPOLOGY(Cart_sub, 2) TOPOLOGY(Graph_create, 5) TOPOLOGY(Dist_graph_create, 8) \
    TOPOLOGY(Dist_graph_create_adjacent, 9) \
    PLAIN(Init, initialise, 0) PLAIN(Init_thread, initialise, 0) \
    PLAIN(Comm_idup, collectives_note_duplicate, false) PLAIN(Comm_idup_with_info, collectives_note_duplicate, true)
// clang-format on

#define NAME(name, ...) ONE(MPI_##name, __VA_ARGS__) ONE(PMPI_##name, __VA_ARGS__)

#define ONE(symbol, ...) mpi_function symbol;
EACH_NAME
#undef ONE

#define ONE(symbol, ...) symbol##_number,
enum { EACH_NAME NAMES };
#undef ONE

#define ONE(symbol, ...) {#symbol, symbol, __VA_ARGS__, NULL, false, false},
static struct name names[NAMES] = {EACH_NAME};
#undef ONE

/* A function may read more arguments than its caller has passed, as long as it makes nothing of them. */
#define ONE(symbol, ...)                                                                                               \
    int symbol(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f, uintptr_t g, uintptr_t h, \
               uintptr_t i, uintptr_t j, uintptr_t k) {                                                                \
        struct name *name = &names[symbol##_number];                                                                   \
        uintptr_t words[MOST_WORDS] = {a, b, c, d, e, f, g, h, i, j, k};                                               \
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
