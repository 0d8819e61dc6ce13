/* A collective call, from its prepared arguments to its result. Both ways in, Python's and MPI's names, come here. */
#pragma once
#include "engine/arguments.h"
#include "engine/communicator.h"
#include "engine/grequest.h"

enum outcome {
    OUTCOME_ERROR, /* see base/error.h */
    OUTCOME_DONE,
    OUTCOME_PASSED, /* the caller is to make the library's own call */
};

/* If set, it hears on the caller's thread what becomes of each call. With no `choice`, the library gets the call before
 * any is made; with no `prepared` either, a set-up has ended. */
extern void (*collective_observer)(struct communicator *communicator, const struct prepared *prepared,
                                   const struct choice *choice, enum outcome outcome);

/* Enters a communicator, and sets it up if it is new. After OUTCOME_DONE, collective_exit is due. */
enum outcome collective_enter(struct communicator *communicator);
void collective_exit(struct communicator *communicator);

/* Whether such a call copies little and leaves the library alone, so that wait_hooks.unlock isn't due. */
static inline bool collective_is_brief(const struct context *context, const struct choice *choice, size_t bytes) {
    return !context->nodes && (choice->method == METHOD_SHM || choice->method == METHOD_NEIGHBORS) && bytes <= 32 << 10;
}

/* `fitness` is what arguments_prepare has returned, and not UNFIT. */
enum outcome collective_run(struct communicator *communicator, struct prepared *prepared, enum fitness fitness);

/* A nonblocking call. All before `prepared` starts as zeros. */
struct posted {
    struct request request;
    struct communicator *communicator; /* referenced from the posting until collective_forget */
    const struct choice *choice;
    struct grequest *grequest;
    struct error *error;
    bool unmatched;
    bool uses_handle;                  /* the program's communicator must outlast it */
    void (*finished)(struct posted *); /* if set, it is called in the place of setting `done` */
    _Atomic bool done;                 /* the engine touches it no more */
    struct prepared prepared;
};

/* With a `handle`, it becomes one of MPI's requests too, which then has its error. */
enum outcome collective_post(struct communicator *communicator, struct posted *posted, mpi_handle *handle);

/* Posts a turn. Its thread calls queue_begin_turn and queue_end_turn, and may set `error` in between. */
bool collective_post_turn(struct communicator *communicator, struct posted *posted, mpi_handle *handle);

/* Once it is done, or was never posted. */
void collective_forget(struct posted *posted);
