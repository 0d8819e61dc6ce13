/* What ties a communicator to its context. Python sees it as an object that calls accept in the communicator's place.
 */
#pragma once
#include "engine/request.h"
#include "python/choices.h"

enum binding_state {
    BINDING_NEW,
    BINDING_POSTED, /* nonblocking calls have started its set-up, and no blocking call has come since */
    BINDING_READY,
    BINDING_LIBRARY, /* all its calls are left to the library */
};

struct binding {
    PyObject_HEAD _Atomic mpi_handle handle; /* 0 with no communicator, and once it is freed */
    struct binding **bucket, *next, *next_closed;
    struct context *context;
    struct queue queue;
    enum binding_state state;
    bool busy, strict; /* of the current blocking call */
    bool shared;       /* it serves all communicators of one rank */
    bool provisional;  /* the first blocking call sets it up anew */
    _Atomic bool closed;
    bool released;          /* its context was closed with it */
    _Atomic int comm_users; /* requests that need the communicator itself to stay */

    struct choices *choices; /* NULL until it has been set up */
    PyObject *choices_capsule, *node;
    PyObject *expected;    /* while a set-up is posted: the capsule of the choices that it will probably have */
    PyObject *owner;       /* see binding_owner */
    PyObject *intercept;   /* if set, takes every call that comes with the communicator */
    PyObject *deferred;    /* what a signal handler raised during a strict call */
    struct posted *posted; /* its requests that haven't been collected, newest first */
};

extern PyTypeObject *binding_type;

enum { BUCKETS = 1024 };
extern struct binding *bindings[BUCKETS];

static inline struct binding **binding_bucket(mpi_handle handle) {
    return &bindings[handle * 0x9e3779b97f4a7c15u >> 54];
}

/* Of an mpi4py communicator. NULL if it has none yet. */
static inline struct binding *binding_of_handle(mpi_handle handle) {
    struct binding *binding = *binding_bucket(handle);
    while (binding && (binding->handle != handle || !handle))
        binding = binding->next;
    return binding;
}

static inline struct binding *binding_known(PyObject *comm) { return binding_of_handle(handle_of_comm(comm)); }

/* A local look-up, which makes a new binding if need be. `*binding` is borrowed, and NULL if the library gets the
 * communicator's calls. `strict` says that the call comes through a method. */
bool binding_look_up(PyObject *comm, bool strict, struct binding **binding);

/* The Python context, which is made when it is first needed. Borrowed; NULL after an exception. */
PyObject *binding_owner(struct binding *binding);

/* Lets go of the bindings whose communicators have been freed. */
void binding_reap(void);

/* Tells the members of all communicators that this process makes no more calls. */
void binding_leave_all(void);

/* Makes it choose by the tables of `node`, a Node of runtime/node.py. False after an exception. */
bool binding_adopt(struct binding *binding, PyObject *node, PyObject *shared_choices);

/* Sets `expected`, for ranks that are all on the binding's node. False after an exception. */
bool binding_expect(struct binding *binding, PyObject *shared_choices);

/* Adopts the expected choices, if the posted set-up has ended as expected. Not while that request may be running. */
void binding_confirm(struct binding *binding);

/* Like binding_choose, among the expected choices. */
struct choice *binding_choose_early(struct binding *binding, const struct question *question);

/* These raise, and return false: the context's failure, and why it can't be entered. */
bool binding_raise(struct binding *binding);
bool binding_refuse(struct binding *binding);

/* Runs signal handlers. In a strict call, as in mpi4py, what they raise waits for binding_exit; but Ctrl-C doesn't. */
bool binding_check_signals(struct binding *binding, bool strict);
void binding_raise_deferred(struct binding *binding);

static inline bool binding_enter(struct binding *binding, bool strict) {
    if (binding->busy || binding->context->status.failure.fault)
        return binding_refuse(binding);
    binding->busy = !binding->shared;
    binding->strict = strict;
    Py_INCREF((PyObject *)binding);
    return true;
}

static inline void binding_exit(struct binding *binding) {
    binding->busy = false;
    if (binding->deferred)
        binding_raise_deferred(binding);
    Py_DECREF((PyObject *)binding);
}

/* Takes the GIL back, if a wait has released it. */
static inline void binding_resume(struct context *context) {
    if (context->suspended)
        PyEval_RestoreThread(context->suspended);
    context->suspended = NULL;
}

struct choice *binding_ask(struct binding *binding, const struct question *question);

/* NULL after an exception. */
static inline struct choice *binding_choose(struct binding *binding, const struct question *question) {
    struct choice *choice = choices_find(binding->choices, question);
    return choice ? choice : binding_ask(binding, question);
}

/* Called, with the GIL, before a communicator goes whose requests still need it. */
extern void (*binding_before_free)(struct binding *);

bool binding_start(PyObject *module);
