#include "python/binding.h"

#include "engine/spare.h"
#include "transport/step.h"
#include "core/wait.h"

#define CAPSULE "acollpy.binding"

struct binding *bindings[BUCKETS];

/* Serves every communicator of one rank that has no context of its own. */
static struct binding *alone;

static int attribute_key;
static bool has_key;

static void release(struct context *context) {
    spare_keep(context);
    context_close(context);
    if (context->status.network)
        mpi.Comm_free(&context->status.network);
    context->status.network = 0;
}

/* MPI calls this when the communicator is freed: at another time on each rank, without the GIL, and perhaps after
 * Python has ended. So it waits for nobody, and leaves the Python objects to `reap`, and with them a context that
 * another thread or an interrupted call is still using. */
static int on_free(mpi_handle comm, int key, void *value, void *extra) {
    (void)comm, (void)key, (void)extra;
    struct binding *binding = value;
    binding->handle = 0;
    if (!mpi.running) /* the process is about to end, and a daemon thread may still be in a call */
        return 0;
    if (!binding->busy)
        release(binding->context);
    binding->closed = true;
    return 0;
}

static void leave_all(void) {
    for (int k = 0; k < BUCKETS; k++)
        for (struct binding *binding = bindings[k]; binding; binding = binding->next)
            context_leave(binding->context);
}

static void reap(void) {
    for (int k = 0; k < BUCKETS; k++) {
        for (struct binding *binding = bindings[k]; binding;) {
            if (!binding->attached || !binding->closed || binding->busy) {
                binding = binding->next;
                continue;
            }
            release(binding->context);
            binding->attached = false;
            Py_CLEAR(binding->intercept);
            Py_DECREF(binding->owner);
            binding = bindings[k]; /* that may have changed the chain */
        }
    }
}

static void forget_picks(struct binding *binding) {
    for (int collective = 0; collective < COLLECTIVES; collective++) {
        struct picks *picks = binding->picks[collective];
        binding->picks[collective] = NULL;
        for (unsigned k = 0; picks && k < picks->count; k++)
            Py_XDECREF(picks->entries[k].algorithm);
        PyMem_Free(picks);
    }
}

struct binding *binding_in(PyObject *capsule) { return PyCapsule_GetPointer(capsule, CAPSULE); }

static void destroy(PyObject *capsule) {
    struct binding *binding = binding_in(capsule), **link = PyCapsule_GetContext(capsule);
    while (*link != binding)
        link = &(*link)->next;
    *link = binding->next;
    forget_picks(binding);
    Py_XDECREF(binding->intercept);
    context_destroy(binding->context);
    PyMem_Free(binding);
}

/* The capsule outlives the reference: the context has it. */
static bool ask_support(const char *function, PyObject *comm, struct binding **binding) {
    PyObject *capsule = PyObject_CallMethod(py.support, function, "(O)", comm);
    *binding = capsule ? binding_in(capsule) : NULL;
    Py_XDECREF(capsule);
    return *binding;
}

bool binding_find_slowly(PyObject *comm, struct binding **binding) {
    int between_groups, size, code;
    if (PyCapsule_CheckExact(comm))
        return (*binding = binding_in(comm)) &&
               (!(*binding)->closed || REFUSE(ValueError, "the communicator has been freed"));
    if (!PyObject_TypeCheck(comm, py.comm_type))
        return REFUSE(TypeError, "comm must be an mpi4py communicator, not %R", Py_TYPE(comm));
    mpi_handle handle = mpi_read_handle(py.comm_handle(comm));
    *binding = NULL;
    if (handle == mpi.is.null_comm)
        return true; /* mpi4py has the error for that */
    if ((code = mpi.Comm_test_inter(handle, &between_groups)) || (code = mpi.Comm_size(handle, &size)))
        return raise_mpi(code);
    if (between_groups)
        return true;
    if (size > 1)
        return ask_support("connect", comm, binding);
    if (!alone && ask_support("connect_alone", comm, &alone))
        alone->shared = true;
    return (*binding = alone);
}

struct choice *binding_resolve(struct binding *binding, const struct prepared *prepared, PyObject *algorithm) {
    const struct call *call = &prepared->call;
    struct pick pick = {.kind = pick_kind(prepared), .algorithm = algorithm};
    int by_root;
    PyObject *answer = PyObject_CallMethod(binding->owner, "resolve", "iniiiO", call->collective, prepared->nbytes,
                                           prepared->element, call->op, call->root, algorithm ? algorithm : Py_None);
    bool parsed = answer && PyArg_ParseTuple(answer, "nnnp", &pick.choice, &pick.low, &pick.high, &by_root);
    Py_XDECREF(answer);
    if (!parsed)
        return NULL;
    pick.root = by_root ? call->root : -1;
    struct picks **picks = &binding->picks[call->collective];
    if (!*picks && !(*picks = PyMem_Calloc(1, sizeof **picks)))
        return pick.choice;
    struct pick *entry = &(*picks)->entries[(*picks)->count < PICKS ? (*picks)->count++ : (*picks)->next++ % PICKS];
    Py_XINCREF(algorithm);
    Py_XDECREF(entry->algorithm);
    *entry = pick;
    return pick.choice;
}

static bool set_attribute(struct binding *binding, mpi_handle handle) {
    int code = has_key ? 0 : mpi.Comm_create_keyval(mpi_never_copy, on_free, &attribute_key, NULL);
    has_key = !code;
    if (code || (code = mpi.Comm_set_attr(handle, attribute_key, binding)))
        return raise_mpi(code);
    Py_INCREF(binding->owner);
    binding->attached = true;
    binding->handle = handle;
    return true;
}

static PyObject *bind(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *owner, *comm;
    struct context *context;
    if (!state_ready() || !PyArg_ParseTuple(args, "OnO", &owner, &context, &comm))
        return NULL;
    reap();
    mpi.finalising = leave_all;
    mpi_handle handle = PyObject_TypeCheck(comm, py.comm_type) ? mpi_read_handle(py.comm_handle(comm)) : 0;
    struct binding *binding = PyMem_Calloc(1, sizeof *binding), **bucket = binding_bucket(handle);
    PyObject *capsule = binding ? PyCapsule_New(binding, CAPSULE, destroy) : PyErr_NoMemory();
    if (!capsule) {
        PyMem_Free(binding);
        return NULL;
    }
    PyCapsule_SetContext(capsule, bucket);
    binding->context = context;
    binding->owner = context->owner = owner;
    binding->next = *bucket;
    *bucket = binding;
    if (handle && !set_attribute(binding, handle))
        Py_CLEAR(capsule);
    return capsule;
}

static PyObject *owner_of(PyObject *module, PyObject *comm) {
    (void)module;
    if (!state_ready())
        return NULL;
    if (!PyObject_TypeCheck(comm, py.comm_type) && !PyCapsule_IsValid(comm, CAPSULE))
        return PyErr_Format(PyExc_TypeError, "comm must be an mpi4py communicator, not %R", Py_TYPE(comm));
    struct binding *binding = PyCapsule_CheckExact(comm) ? binding_in(comm) : binding_known(comm);
    return Py_NewRef(binding ? binding->owner : Py_None);
}

static PyObject *forget_choices(PyObject *module, PyObject *capsule) {
    (void)module;
    if (capsule != Py_None && !binding_in(capsule))
        return NULL;
    if (capsule != Py_None)
        forget_picks(binding_in(capsule));
    for (int k = 0; capsule == Py_None && k < BUCKETS; k++)
        for (struct binding *binding = bindings[k]; binding; binding = binding->next)
            forget_picks(binding);
    Py_RETURN_NONE;
}

static PyObject *intercept(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *capsule, *function;
    struct binding *binding;
    if (!PyArg_ParseTuple(args, "OO", &capsule, &function) || !(binding = binding_in(capsule)))
        return NULL;
    PyObject *previous = binding->intercept ? binding->intercept : Py_NewRef(Py_None);
    binding->intercept = function == Py_None ? NULL : Py_NewRef(function);
    return previous;
}

static PyObject *all_on_device(PyObject *module, PyObject *capsule) {
    (void)module;
    struct binding *binding;
    if (!binding_find_slowly(capsule, &binding) || !binding || !binding_enter(binding))
        return NULL;
    int answer = step_all_on_device(binding->context);
    binding_resume(binding->context);
    PyObject *result = answer >= 0 || binding_raise(binding) ? PyBool_FromLong(answer) : NULL;
    binding_exit(binding);
    return result;
}

bool binding_raise(struct binding *binding) {
    if (!PyErr_Occurred()) /* else a signal handler has raised */
        Py_XDECREF(PyObject_CallMethod(binding->owner, "raise_failure", NULL));
    return false;
}

bool binding_refuse(struct binding *binding) {
    if (!binding->busy)
        return binding_raise(binding);
    return raise_own(
        "Error", "another thread is in a collective on this communicator; give each thread its own, with comm.Dup()");
}

PyMethodDef binding_functions[] = {
    {"bind", bind, METH_VARARGS,
     "bind(owner, context_address, comm)\n--\n\nTake over a context, and attach it to `comm` unless that is None."},
    {"owner_of", owner_of, METH_O, "owner_of(comm)\n--\n\nThe communicator's Python context, or None."},
    {"forget_choices", forget_choices, METH_O,
     "forget_choices(binding)\n--\n\nMake one context, or with None all, choose algorithms anew."},
    {"intercept", intercept, METH_VARARGS,
     "intercept(binding, function)\n--\n\nSend the communicator's calls to `function`, and return the previous one."},
    {"all_on_device", all_on_device, METH_O,
     "all_on_device(binding)\n--\n\nWhether every rank of the node brings device buffers to the next call."},
    {NULL, NULL, 0, NULL},
};
