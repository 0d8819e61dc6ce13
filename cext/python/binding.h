/* What ties a communicator to its context, with the algorithms lately chosen there. */
#pragma once
#include "core/context.h"
#include "python/arguments.h"

/* An answer of Context.resolve, and the calls for which it holds. */
struct pick {
    size_t low, high;
    int kind; /* element and op */
    int root; /* -1 for any */
    PyObject *algorithm;
    struct choice *choice;
};

enum { PICKS = 24 };

struct picks {
    unsigned count, next;
    struct pick entries[PICKS];
};

struct binding {
    _Atomic mpi_handle handle; /* 0 with no communicator, and once it is freed */
    struct binding *next;
    struct context *context;
    PyObject *owner;     /* the Python context, which owns this; held strongly only while attached */
    PyObject *intercept; /* if set, takes every call that comes with the communicator */
    bool attached, busy, shared;
    _Atomic bool closed;
    struct picks *picks[COLLECTIVES];
};

enum { BUCKETS = 256 };
extern struct binding *bindings[BUCKETS];

static inline struct binding **binding_bucket(mpi_handle handle) {
    return &bindings[handle * 0x9e3779b97f4a7c15u >> 56];
}

/* Sets up a context if need be, which is collective. `*binding` is NULL for an intercommunicator. */
bool binding_find_slowly(PyObject *comm, struct binding **binding);

static inline struct binding *binding_known(PyObject *comm) {
    mpi_handle handle = mpi_read_handle(py.comm_handle(comm));
    struct binding *binding = *binding_bucket(handle);
    while (binding && (binding->handle != handle || !handle))
        binding = binding->next;
    return binding;
}

static inline bool binding_find(PyObject *comm, struct binding **binding) {
    return (PyObject_TypeCheck(comm, py.comm_type) && (*binding = binding_known(comm))) ||
           binding_find_slowly(comm, binding);
}

struct binding *binding_in(PyObject *capsule);

/* These raise, and return false: the context's failure, and why it can't be entered. */
bool binding_raise(struct binding *binding);
bool binding_refuse(struct binding *binding);

static inline bool binding_enter(struct binding *binding) {
    if (binding->busy || binding->context->status.failure.fault)
        return binding_refuse(binding);
    binding->busy = !binding->shared;
    Py_INCREF(binding->owner);
    return true;
}

static inline void binding_exit(struct binding *binding) {
    binding->busy = false;
    Py_DECREF(binding->owner);
}

/* Takes the GIL back, if a wait has released it. */
static inline void binding_resume(struct context *context) {
    if (context->suspended)
        PyEval_RestoreThread(context->suspended);
    context->suspended = NULL;
}

struct choice *binding_resolve(struct binding *binding, const struct prepared *prepared, PyObject *algorithm);

static inline int pick_kind(const struct prepared *prepared) { return prepared->element << 8 | prepared->call.op; }

static inline struct choice *binding_choose(struct binding *binding, const struct prepared *prepared,
                                            PyObject *algorithm) {
    const struct picks *picks = binding->picks[prepared->call.collective];
    for (unsigned k = 0; picks && k < picks->count; k++) {
        const struct pick *pick = &picks->entries[k];
        if (prepared->nbytes >= pick->low && prepared->nbytes <= pick->high && pick->kind == pick_kind(prepared) &&
            (pick->root < 0 || pick->root == prepared->call.root) &&
            (pick->algorithm == algorithm ||
             (pick->algorithm && algorithm && PyUnicode_Compare(pick->algorithm, algorithm) == 0)))
            return pick->choice;
    }
    return binding_resolve(binding, prepared, algorithm);
}

extern PyMethodDef binding_functions[];
