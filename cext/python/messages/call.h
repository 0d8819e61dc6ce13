/* A point-to-point call, and what it needs of mpi4py and of the library. None of it depends on the engine. */
#pragma once
#include "python/state/state.h"

/* A count of 64 bits also suits the forms that take an int, as long as it fits. */
typedef int send_function(const void *, int64_t count, mpi_handle type, int dest, int tag, mpi_handle comm);
typedef int post_function(const void *, int64_t count, mpi_handle type, int peer, int tag, mpi_handle comm,
                          void *request);

/* The arguments of each method are a stretch of Sendrecv's, under names of their own. */
struct message_call {
    void *function;                 /* the library's, for this method */
    PyObject *self, *sent, *target; /* the last is NULL where it was left out */
    int dest, send_tag, source, receive_tag;
    void *status; /* the caller's, or else `unwanted` */
    mpi_status unwanted;
};

/* A method's fast path. NULL with no exception means that it has done nothing, and the call is mpi4py's. */
typedef PyObject *fast_path(struct message_call *call);

/* From acollpy/dropin/messages.py. */
extern struct mpi4py {
    Py_ssize_t kept_at; /* where a request or a message keeps its buffer alive */
    int any_source, any_tag, proc_null;
    int matches;         /* whether `recv` uses matched probes */
    PyObject *datatypes; /* a tuple, by NumPy's numbers */
    PyObject *loads;     /* pickle's */
    PyTypeObject *status_type, *message_type;
    int64_t most_count;
} mpi4py;

/* The function that mpi4py would call: the form with _c if the library has that, and a profiler's if there is one. */
void *library_function(const char *name);

/* The handle within any of mpi4py's objects, or the MPI_Status. */
static inline void *handle_in(PyObject *object) { return (char *)object + py.comm_handle_at; }

static inline PyObject **kept_by(PyObject *object) { return (PyObject **)((char *)object + mpi4py.kept_at); }

static inline void keep(PyObject *object, PyObject *buffer) {
    PyObject *before = *kept_by(object);
    *kept_by(object) = Py_NewRef(buffer);
    Py_DECREF(before);
}

/* Starts a send or a receive by the call's function. Returns an MPI.Request that keeps `owner` alive. */
PyObject *post_message(const struct message_call *call, PyObject *owner, const void *start, int64_t count,
                       mpi_handle type);

/* None for the library's code of success, and for any other NULL with mpi4py's exception. */
PyObject *none_unless_failed(int code);

/* The value of a call of the library. */
#define WITHOUT_GIL(call)                                                                                              \
    ({                                                                                                                 \
        PyThreadState *thread_ = PyEval_SaveThread();                                                                  \
        int code_ = (call);                                                                                            \
        PyEval_RestoreThread(thread_);                                                                                 \
        code_;                                                                                                         \
    })
