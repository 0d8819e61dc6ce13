/* libacoll_profile, which only `acoll run --profile` loads. It defines MPI's names ahead of libacoll, times the calls,
 * and at MPI_Finalize hands all ranks' records to acollpy/dropin/summary.py. Python finds it by this one symbol. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct function {
    const char *name;
    const char *kind; /* the summary's heading for it */
    bool served;      /* the engine may take it */
};

/* A call by one of Python's methods, which has the GIL, has no `caller`. */
struct origin {
    const struct function *function;
    const void *caller;
};

struct profiler {
    /* By its name without MPI_, in any case. NULL if it isn't timed. */
    const struct function *(*find)(const char *name);

    /* Once MPI has been initialised. The first call is collective, and later ones do nothing. */
    void (*start)(void);

    /* Only a thread's outermost call is timed, and `end` is due for that. */
    bool (*begin)(struct origin origin);
    void (*end)(bool failed);

    /* If set, it gives a hash of this thread's Python lines, or 0. It writes them to `out` unless that is NULL. */
    uint64_t (*stack)(bool has_gil, FILE *out);
};

extern struct profiler profiler __asm__("acoll_profiler");

/* These end a field, and a record. Paths may have tabs and newlines. */
#define FIELD_END "\x1f"
#define RECORD_END "\x1e"
