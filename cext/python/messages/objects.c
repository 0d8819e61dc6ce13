#include "python/messages/objects.h"

#include "python/messages/dump.h"
#include "python/messages/load.h"
#include "python/objects/pickler.h"

/* libacoll's, which drives the engine's requests meanwhile, as it does for mpi4py. */
int MPI_Wait(void *request, void *status);

/* A handle or a count that MPI writes must start as 0, since an int fills only half of it. */
static struct {
    int (*Mprobe)(int, int, mpi_handle, void *, void *);
    int (*Mrecv)(void *, int64_t, mpi_handle, void *, void *);
    int (*Get_count)(void *, mpi_handle, int64_t *);
    int (*Type_create_hindexed)(int, const int *, const intptr_t *, mpi_handle, void *);
    int (*Type_commit)(void *), (*Request_free)(void *);
} library;

/* mpi_obstacle has found MPI 3, which has them all. */
void find_object_functions(void) {
#define FIND(name) (library.name = library_function("MPI_" #name))
    FIND(Mprobe), FIND(Mrecv), FIND(Get_count), FIND(Request_free);
    library.Type_create_hindexed = mpi_symbol("PMPI_Type_create_hindexed");
    library.Type_commit = mpi_symbol("PMPI_Type_commit");
}

static bool dump(const struct message_call *call, bool snapshot, struct pickle *pickle) {
    if (!pickler_is_standard() || !pickle_dump(call->dest == mpi4py.proc_null ? Py_None : call->sent, snapshot, pickle))
        return false;
    return pickle->bytes <= mpi4py.most_count || (pickle_clear(pickle), false);
}

/* Several runs go as one message, by a datatype. With a `request` it is nonblocking. It doesn't need the GIL. */
static int send_pickle(const struct message_call *call, const struct pickle *pickle, void *request) {
    mpi_handle comm = handle_of_comm(call->self), joined = 0;
    int code = pickle->runs <= 1
                   ? 0
                   : library.Type_create_hindexed(pickle->runs, pickle->lengths, pickle->places, mpi.is.byte, &joined);
    if (!code && !(joined && (code = library.Type_commit(&joined)))) {
        int64_t count = joined ? 1 : pickle->bytes;
        mpi_handle type = joined ? joined : mpi.is.byte;
        post_function *post = call->function;
        send_function *send = call->function;
        code = request ? post(pickle->start, count, type, call->dest, call->send_tag, comm, request)
                       : send(pickle->start, count, type, call->dest, call->send_tag, comm);
    }
    if (joined)
        mpi.Type_free(&joined);
    return code;
}

PyObject *send_object(struct message_call *call) {
    struct pickle pickle;
    if (!dump(call, false, &pickle))
        return NULL;
    int code = WITHOUT_GIL(send_pickle(call, &pickle, NULL));
    pickle_clear(&pickle);
    return none_unless_failed(code);
}

PyObject *post_object(struct message_call *call) {
    struct pickle pickle;
    if (!dump(call, true, &pickle))
        return NULL;
    PyObject *request = post_message(call, pickle.text, pickle.start, pickle.bytes, mpi.is.byte);
    pickle_clear(&pickle);
    return request;
}

/* A message on its way in. */
struct arrival {
    int64_t bytes;
    char *start;
    PyObject *owner; /* NULL if `start` is on the stack */
};

/* In place of the library's code, after an exception. */
enum { RAISED = INT_MIN };

/* NumPy asks for huge pages, and an array that stays in one of its own can be made writeable at will. */
static int make_room(struct arrival *arrival) {
    bool is_array = numpy_present();
    arrival->owner = is_array ? PyArray_SimpleNew(1, (npy_intp[]){arrival->bytes}, NPY_UBYTE)
                              : PyBytes_FromStringAndSize(NULL, arrival->bytes);
    if (!arrival->owner)
        return RAISED;
    arrival->start = is_array ? PyArray_BYTES((PyArrayObject *)arrival->owner) : PyBytes_AsString(arrival->owner);
    return 0;
}

static int take_matched(void *match, const struct arrival *arrival, void *status) {
    return library.Mrecv(arrival->start, arrival->bytes, mpi.is.byte, match, status);
}

/* Without the GIL, which it takes back only to make room for a long message. */
static int receive(struct message_call *call, struct arrival *arrival, PyThreadState *thread) {
    mpi_handle match = 0;
    int code;
    if ((code = library.Mprobe(call->source, call->receive_tag, handle_of_comm(call->self), &match, &call->unwanted)) ||
        (code = library.Get_count(&call->unwanted, mpi.is.byte, &arrival->bytes)))
        return code;
    if (arrival->bytes > SHORT_MESSAGE) {
        PyEval_RestoreThread(thread);
        code = make_room(arrival);
        PyEval_SaveThread();
    }
    return code ? code : take_matched(&match, arrival, call->status);
}

static PyObject *load(const struct arrival *arrival) {
    PyObject *object =
        arrival->bytes ? pickle_load(arrival->start, (size_t)arrival->bytes, arrival->owner) : Py_NewRef(Py_None);
    if (object)
        return object;
    PyObject *stream =
        arrival->owner ? Py_NewRef(arrival->owner) : PyBytes_FromStringAndSize(arrival->start, arrival->bytes);
    object = stream ? PyObject_Vectorcall(mpi4py.loads, &stream, 1, NULL) : NULL;
    Py_XDECREF(stream);
    return object;
}

static PyObject *conclude(struct arrival *arrival, int code) {
    PyObject *object = !code ? load(arrival) : code == RAISED ? NULL : none_unless_failed(code);
    Py_XDECREF(arrival->owner);
    return object;
}

PyObject *receive_object(struct message_call *call) {
    char room[SHORT_MESSAGE];
    struct arrival arrival = {.start = room};
    struct pickle pickle;
    mpi_handle request = 0;
    bool sends = call->sent, abandoned = false;
    if (!mpi4py.matches || or_none(call->target) != Py_None ||
        !(sends ? dump(call, false, &pickle) : pickler_is_standard()))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int code = sends ? send_pickle(call, &pickle, &request) : 0;
    if (!code)
        abandoned = (code = receive(call, &arrival, thread)) && sends;
    if (abandoned) /* Waiting might never end. The library may still read the pickle, so that is never freed. */
        library.Request_free(&request);
    else if (sends && !code)
        code = MPI_Wait(&request, &call->unwanted);
    PyEval_RestoreThread(thread);
    if (sends && !abandoned)
        pickle_clear(&pickle);
    return conclude(&arrival, code);
}

/* The probe has left bytes of the message's length. They do for a short one, but an array can't stay in them. */
PyObject *receive_matched(struct message_call *call) {
    PyObject *kept = *kept_by(call->self);
    struct arrival arrival = {.bytes = PyBytes_CheckExact(kept) ? Py_SIZE(kept) : 0};
    if (arrival.bytes <= SHORT_MESSAGE || arrival.bytes > mpi4py.most_count || !pickler_is_standard())
        return NULL;
    int code = make_room(&arrival);
    if (!code && !(code = WITHOUT_GIL(take_matched(handle_in(call->self), &arrival, call->status))))
        keep(call->self, Py_None);
    return conclude(&arrival, code);
}
