/* The engine's state for one of the program's communicators. It hangs on that as an attribute, since handles are
 * reused. api.h declares the rest. */
#pragma once
#include "engine/network.h"
#include "engine/request.h"
#include "engine/rules.h"

enum standing {
    STANDING_NEW,
    STANDING_READY,   /* its set-up is over, or has broken it */
    STANDING_LIBRARY, /* all its calls are left to the library */
};

struct communicator {
    struct context context;
    struct queue queue;
    _Atomic int standing;
    _Atomic uint64_t uses; /* blocking calls in the low half, and in the high half all else that keeps it open */

    struct neighbors *neighbors; /* NULL without a topology */

    /* What its ranks have agreed. */
    struct rules *rules;
    bool has_python; /* all can build schedules, and serve lower-case calls */
    bool threads;    /* all may call MPI from any thread */
    bool has_gpus;   /* some rank may pass the library a pointer to a GPU's memory */

    /* For choice.c. A thread may post while another has a turn, so each form of call has its own answers. */
    bool selects;
    _Atomic unsigned epoch;
    struct answers *answers[2][COLLECTIVES];

    /* Whether the latest call went to the library as it came, for a caller that can pass the next one on sooner. */
    bool passes[COLLECTIVES];

    unsigned posted;        /* nonblocking calls before its set-up */
    bool duplicating;       /* an MPI_Comm_idup of it has come before its set-up */
    _Atomic int in_library; /* requests that need the program's handle */
    _Atomic bool freed;
    _Atomic int references; /* to this structure */
    struct access access;
    pthread_mutex_t turn; /* recursive; threads take it for lower-case calls, and for any call if it has one rank */
    struct communicator *next, *previous;
};

/* A local look-up, which makes one if need be. One that is first seen `as_mpi`, in a call that the program hasn't
 * addressed to acoll, is left to the library unless all its ranks are known to run alike. NULL after an error. */
struct communicator *communicator_of(mpi_handle handle, bool as_mpi);

/* Without a call of the library. It may be NULL though there is one. */
struct communicator *communicator_cached(mpi_handle handle);

void communicator_hold(struct communicator *communicator);

/* Around a blocking call. The first waits for the calls in flight, and fails if another thread is in one. */
bool communicator_enter(struct communicator *communicator);
void communicator_exit(struct communicator *communicator);

/* Tells the members of all communicators that this process makes no more calls. */
void communicator_leave_all(void);
