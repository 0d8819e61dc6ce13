/* A point-to-point call, and what it needs of mpi4py and of the library. None of it depends on the engine. */
#pragma once
#include "python/state/state.h"

typedef int send_function(const void *, int count, mpi_handle type, int dest, int tag, mpi_handle comm);
typedef int post_function(const void *, int count, mpi_handle type, int peer, int tag, mpi_handle comm, void *request);

/* The arguments of each method are a stretch of Sendrecv's, under names of their own. */
struct message_call {
    void *function;                 /* the library's, for this method */
    PyObject *self, *sent, *target; /* the last is NULL where it was left out */
    int dest, send_tag, source, receive_tag;
    void *status; /* the caller's, or else `unwanted` */
    mpi_status unwanted;
};

/* From acollpy/dropin/messages.py. */
extern struct mpi4py {
    Py_ssize_t kept_at; /* where a request or a message keeps its buffer alive */
    int any_source, any_tag, proc_null;
    int matches;         /* whether `recv` uses matched probes */
    PyObject *datatypes; /* a tuple, by NumPy's numbers */
    PyObject *loads;     /* pickle's */
    PyTypeObject *status_type, *message_type;
} mpi4py;

/* What a method's fast path returns if it has done nothing and the call is mpi4py's. */
#define DECLINED ((PyObject *)&mpi4py)

/* The function that mpi4py would call, which may be a profiler's. NULL if there is none. */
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
PyObject *post_message(const struct message_call *call, PyObject *owner, const void *start, int count, mpi_handle type);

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
