#include "python/binding.h"

#include "base/hot.h"
#include "engine/connect.h"
#include "python/reach.h"

struct binding *bindings[BUCKETS];
PyTypeObject *binding_type;
void (*binding_before_free)(struct binding *);

/* Serves every communicator of one rank that has no binding of its own. */
static struct binding *alone;
static struct binding *_Atomic closed;

static int attribute_key;
static bool has_key;

static void release(struct context *context) {
    mpi_handle network = context->status.network;
    connect_finish(context);
    context_close(context);
    context->status.network = 0;
    if (network && mpi.running)
        mpi.Comm_free(&network);
}

static bool is_idle(struct binding *binding) { return !binding->busy && queue_is_empty(&binding->queue); }

static void list_as_closed(struct binding *binding) {
    binding->next_closed = closed;
    while (!atomic_compare_exchange_weak(&closed, &binding->next_closed, binding))
        ;
}

/* MPI calls this when the communicator is freed: at another time on each rank, without the GIL, and perhaps after
 * Python has ended. So it leaves the Python objects to binding_reap, and with them a context that is still in use. */
HOT static int on_free(mpi_handle comm, int key, void *value, void *extra) {
    (void)comm, (void)key, (void)extra;
    struct binding *binding = value;
    if (binding->comm_users && mpi.running && Py_IsInitialized() && !requests_driven_here()) {
        PyGILState_STATE gil = PyGILState_Ensure();
        binding_before_free(binding);
        PyGILState_Release(gil);
    }
    binding->handle = 0;
    if (!mpi.running) /* the process is about to end, and a daemon thread may still be in a call */
        return 0;
    if ((binding->released = is_idle(binding) && !binding->posted))
        release(binding->context);
    binding->closed = true;
    list_as_closed(binding);
    return 0;
}

void binding_leave_all(void) {
    for (int k = 0; k < BUCKETS; k++)
        for (struct binding *binding = bindings[k]; binding; binding = binding->next)
            context_leave(binding->context);
}

static void unlink_from(struct binding **link, struct binding *binding) {
    while (*link != binding)
        link = &(*link)->next;
    *link = binding->next;
}

HOT void binding_reap(void) {
    if (!atomic_load_explicit(&closed, memory_order_relaxed))
        return;
    for (struct binding *binding = atomic_exchange(&closed, NULL), *next; binding; binding = next) {
        next = binding->next_closed;
        if (!is_idle(binding) || binding->posted) {
            list_as_closed(binding);
            continue;
        }
        if (!binding->released)
            release(binding->context);
        Py_CLEAR(binding->intercept);
        Py_CLEAR(binding->owner);
        Py_DECREF((PyObject *)binding); /* the attribute's reference */
    }
}

static int traverse(struct binding *binding, visitproc visit, void *arg) {
    Py_VISIT(binding->owner);
    Py_VISIT(binding->intercept);
    Py_VISIT(Py_TYPE((PyObject *)binding));
    return 0;
}

static int clear(struct binding *binding) {
    Py_CLEAR(binding->intercept);
    Py_CLEAR(binding->owner);
    return 0;
}

HOT static void destroy(struct binding *binding) {
    PyObject_GC_UnTrack(binding);
    unlink_from(binding->bucket, binding);
    clear(binding);
    context_destroy(binding->context);
    Py_XDECREF(binding->deferred);
    Py_XDECREF(binding->choices_capsule);
    Py_XDECREF(binding->expected);
    Py_XDECREF(binding->node);
    PyObject_GC_Del(binding);
    Py_DECREF(binding_type);
}

static struct binding *create(int rank, int size, mpi_handle handle) {
    struct context *context = context_create(rank, size);
    struct binding *binding = (struct binding *)(context ? PyType_GenericAlloc(binding_type, 0) : PyErr_NoMemory());
    if (!binding) {
        free(context);
        return NULL;
    }
    binding->context = binding->queue.context = context;
    context->owner = binding;
    binding->bucket = binding_bucket(handle);
    binding->next = *binding->bucket;
    return *binding->bucket = binding;
}

/* The attribute has the reference. */
HOT static struct binding *attach(mpi_handle handle, int rank, int size, enum binding_state state) {
    binding_reap();
    struct binding *binding = create(rank, size, handle), *other = binding ? binding_of_handle(handle) : NULL;
    if (other) { /* another thread was quicker; both calls above may run Python code, and so let it in */
        Py_DECREF((PyObject *)binding);
        return other;
    }
    int code = has_key ? 0 : mpi.Comm_create_keyval(mpi_never_copy, on_free, &attribute_key, NULL);
    has_key = !code;
    if (binding && (code || (code = mpi.Comm_set_attr(handle, attribute_key, binding)))) {
        Py_CLEAR(binding);
        raise_mpi(code);
    }
    if (binding) {
        binding->handle = handle;
        binding->state = state;
    }
    return binding;
}

static bool is_comm(PyObject *comm) {
    return is_mpi_comm(comm) || REFUSE(TypeError, "comm must be an mpi4py communicator, not %R", Py_TYPE(comm));
}

static bool find_alone(struct binding **binding) {
    PyObject *made = alone ? NULL : PyObject_CallMethod(py.support, "connect_alone", NULL);
    if (made && !alone) {
        alone = (struct binding *)made;
        alone->shared = true;
    }
    return (*binding = alone);
}

/* With `own`, a communicator of one rank gets a binding too. */
static bool make_for(PyObject *comm, bool strict, bool own, struct binding **binding) {
    mpi_handle handle = handle_of_comm(comm);
    int between_groups, rank, size, code, reached = 1;
    if (handle == mpi.is.null_comm)
        return true; /* mpi4py has the error for that */
    if ((code = mpi.Comm_test_inter(handle, &between_groups)) || (code = mpi.Comm_size(handle, &size)))
        return raise_mpi(code);
    if (size == 1 && !between_groups && !own)
        return find_alone(binding);
    mpi.Comm_rank(handle, &rank);
    if (strict && !between_groups && (reached = dropin_reaches(handle, size)) < 0)
        return false;
    return (*binding = between_groups || !reached ? attach(handle, 0, 1, BINDING_LIBRARY)
                                                  : attach(handle, rank, size, BINDING_NEW));
}

HOT static bool look_up(PyObject *comm, bool strict, bool own, struct binding **binding) {
    if (Py_IS_TYPE(comm, binding_type)) {
        *binding = (struct binding *)comm;
        return !(*binding)->closed || queue_is_driven_here(&(*binding)->queue) ||
               REFUSE(ValueError, "the communicator has been freed");
    }
    if (!is_comm(comm) || (!(*binding = binding_known(comm)) && !make_for(comm, strict, own, binding)))
        return false;
    if (*binding && (*binding)->state == BINDING_LIBRARY)
        *binding = NULL;
    return true;
}

HOT bool binding_look_up(PyObject *comm, bool strict, struct binding **binding) {
    return look_up(comm, strict, false, binding);
}

PyObject *binding_owner(struct binding *binding) {
    if (binding->owner)
        return binding->owner;
    PyObject *owner =
        PyObject_CallMethod(py.support, "make_context", "Oii", binding, binding->context->rank, binding->context->size);
    if (binding->owner)
        Py_XDECREF(owner);
    else
        binding->owner = owner;
    return owner ? binding->owner : NULL;
}

static bool use_choices(struct binding *binding, PyObject *capsule) {
    PyObject *before = binding->choices_capsule;
    if (!capsule)
        return false;
    binding->choices = choices_in(binding->choices_capsule = capsule);
    Py_XDECREF(before);
    return true;
}

/* Programs that draw groups at random would otherwise fill the memory with topologies. */
enum { SHARED_CHOICES = 256 };

/* A new reference. */
HOT static PyObject *find_shared(struct context *context, PyObject *shared_choices, bool one_node) {
    PyObject *key = PyBytes_FromStringAndSize(NULL, (context->size + 1) * (Py_ssize_t)sizeof(int));
    if (!key)
        return NULL;
    int *topology = memset(PyBytes_AsString(key), 0, (size_t)context->size * sizeof(int));
    topology[context->size] = context->rank;
    if (!one_node)
        context_list_nodes(context, topology);
    PyObject *capsule = Py_XNewRef(PyDict_GetItem(shared_choices, key));
    if (!capsule && PyDict_Size(shared_choices) >= SHARED_CHOICES)
        PyDict_Clear(shared_choices);
    if (!capsule && (capsule = choices_create(NULL)) && PyDict_SetItem(shared_choices, key, capsule))
        Py_CLEAR(capsule);
    Py_DECREF(key);
    return capsule;
}

HOT bool binding_adopt(struct binding *binding, PyObject *node, PyObject *shared_choices) {
    PyObject *before = binding->node;
    binding->node = Py_NewRef(node);
    Py_XDECREF(before);
    return use_choices(binding, find_shared(binding->context, shared_choices, false));
}

bool binding_expect(struct binding *binding, PyObject *shared_choices) {
    return (binding->expected = find_shared(binding->context, shared_choices, true));
}

void binding_confirm(struct binding *binding) {
    if (binding->expected && !binding->choices && !binding->context->background && !binding->queue.revised)
        use_choices(binding, Py_NewRef(binding->expected));
}

/* The binding's own Python context would remember a topology and tables that may turn out wrong. */
struct choice *binding_choose_early(struct binding *binding, const struct question *question) {
    struct choice *choice = choices_find(choices_in(binding->expected), question);
    if (choice)
        return choice;
    PyObject *capsule = Py_NewRef(binding->expected);
    PyObject *asked = PyObject_CallMethod(py.support, "expected_context", "OOii", binding, binding->node,
                                          binding->context->rank, binding->context->size);
    choice = asked ? choices_ask(choices_in(capsule), asked, question) : NULL;
    Py_XDECREF(asked);
    Py_DECREF(capsule);
    return choice;
}

struct choice *binding_ask(struct binding *binding, const struct question *question) {
    PyObject *capsule = Py_NewRef(binding->choices_capsule), *owner = binding_owner(binding);
    struct choice *choice = owner ? choices_ask(choices_in(capsule), owner, question) : NULL;
    Py_DECREF(capsule);
    return choice;
}

bool binding_raise(struct binding *binding) {
    if (!PyErr_Occurred() && binding_owner(binding)) /* else a signal handler has raised */
        Py_XDECREF(PyObject_CallMethod(py.support, "raise_failure", "(O)", binding->owner));
    return false;
}

bool binding_refuse(struct binding *binding) {
    if (!binding->busy)
        return binding_raise(binding);
    return raise_own(
        "Error", "another thread is in a collective on this communicator; give each thread its own, with comm.Dup()");
}

static void defer(struct binding *binding, PyObject *error) {
    if (binding->deferred)
        PyException_SetContext(error, binding->deferred);
    binding->deferred = error;
}

bool binding_check_signals(struct binding *binding, bool strict) {
    if (PyErr_CheckSignals() == 0)
        return true;
    if (!strict || PyErr_ExceptionMatches(PyExc_KeyboardInterrupt))
        return false;
    defer(binding, take_exception());
    return true;
}

static int raise_later(void *error) {
    raise_exception(error);
    Py_DECREF(error);
    return -1;
}

/* The interpreter makes a pending call where it would run a signal handler. */
void binding_raise_deferred(struct binding *binding) {
    if (Py_AddPendingCall(raise_later, binding->deferred) == 0)
        binding->deferred = NULL;
}

static PyObject *method_defer(struct binding *binding, PyObject *error) {
    if (!PyExceptionInstance_Check(error))
        return PyErr_Format(PyExc_TypeError, "%R is no exception", error);
    defer(binding, Py_NewRef(error));
    Py_RETURN_NONE;
}

static PyObject *method_adopt(struct binding *binding, PyObject *args) {
    PyObject *node, *shared_choices;
    int provisional;
    if (!PyArg_ParseTuple(args, "OO!p", &node, &PyDict_Type, &shared_choices, &provisional) ||
        !binding_adopt(binding, node, shared_choices))
        return NULL;
    binding->provisional = provisional;
    Py_RETURN_NONE;
}

static PyObject *method_choose_alone(struct binding *binding, PyObject *unused) {
    (void)unused;
    return !binding->choices || use_choices(binding, choices_create(binding->choices->kept)) ? Py_NewRef(Py_None)
                                                                                             : NULL;
}

static PyObject *get_owner(struct binding *binding, void *unused) {
    return (void)unused, Py_XNewRef(binding_owner(binding));
}
static PyObject *get_node(struct binding *binding, void *unused) {
    return (void)unused, Py_NewRef(or_none(binding->node));
}
static PyObject *get_address(struct binding *binding, void *unused) {
    return (void)unused, PyLong_FromVoidPtr(binding->context);
}
static PyObject *get_handle(struct binding *binding, void *unused) {
    return (void)unused, PyLong_FromSize_t(binding->handle);
}
static PyObject *get_started(struct binding *binding, void *unused) {
    return (void)unused, PyBool_FromLong(binding->state != BINDING_NEW);
}
static PyObject *get_ready(struct binding *binding, void *unused) {
    return (void)unused, PyBool_FromLong(binding->state == BINDING_READY);
}
static PyObject *get_intercept(struct binding *binding, void *unused) {
    return (void)unused, Py_NewRef(or_none(binding->intercept));
}

static int set_intercept(struct binding *binding, PyObject *function, void *unused) {
    (void)unused;
    PyObject *before = binding->intercept;
    binding->intercept = function == Py_None ? NULL : Py_XNewRef(function);
    Py_XDECREF(before);
    return 0;
}

static PyMethodDef methods[] = {
    {"adopt", (PyCFunction)method_adopt, METH_VARARGS, NULL},
    {"choose_alone", (PyCFunction)method_choose_alone, METH_NOARGS, NULL},
    {"defer", (PyCFunction)method_defer, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyGetSetDef attributes[] = {
    {"owner", (getter)get_owner, NULL, NULL, NULL},
    {"node", (getter)get_node, NULL, NULL, NULL},
    {"address", (getter)get_address, NULL, NULL, NULL},
    {"handle", (getter)get_handle, NULL, NULL, NULL},
    {"started", (getter)get_started, NULL, NULL, NULL},
    {"ready", (getter)get_ready, NULL, NULL, NULL},
    {"intercept", (getter)get_intercept, (setter)set_intercept, NULL, NULL},
    {NULL, NULL, NULL, NULL, NULL},
};

static PyObject *make_binding(PyObject *module, PyObject *args) {
    (void)module;
    int rank, size;
    if (!state_ready() || !PyArg_ParseTuple(args, "ii", &rank, &size))
        return NULL;
    if (rank < 0 || rank >= size)
        return PyErr_Format(PyExc_ValueError, "there is no rank %d among %d", rank, size);
    struct binding *binding = create(rank, size, 0);
    if (binding)
        binding->state = BINDING_READY;
    return (PyObject *)binding;
}

static PyObject *binding_of(PyObject *module, PyObject *comm) {
    (void)module;
    struct binding *binding;
    return state_ready() && look_up(comm, false, true, &binding) ? Py_NewRef(or_none((PyObject *)binding)) : NULL;
}

static PyObject *owner_of(PyObject *module, PyObject *comm) {
    (void)module;
    bool is_binding = Py_IS_TYPE(comm, binding_type);
    if (!state_ready() || !(is_binding || is_comm(comm)))
        return NULL;
    struct binding *binding = is_binding ? (struct binding *)comm : binding_known(comm);
    return binding && (is_binding || binding->choices) ? Py_XNewRef(binding_owner(binding)) : Py_NewRef(Py_None);
}

static PyObject *exclude(PyObject *module, PyObject *comm) {
    (void)module;
    struct binding *binding;
    if (!state_ready() || !is_comm(comm) || !look_up(comm, false, true, &binding))
        return NULL;
    if (binding && !is_idle(binding)) {
        raise_own("Error", "a communicator can't be excluded while it has calls in flight");
        return NULL;
    }
    if (binding)
        binding->state = BINDING_LIBRARY;
    Py_RETURN_NONE;
}

static PyObject *forget_choices(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    choices_generation++;
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"make_binding", make_binding, METH_VARARGS, NULL},
    {"binding_of", binding_of, METH_O, NULL},
    {"owner_of", owner_of, METH_O, NULL},
    {"exclude", exclude, METH_O, NULL},
    {"forget_choices", forget_choices, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

bool binding_start(PyObject *module) {
    PyType_Slot slots[] = {{Py_tp_dealloc, destroy}, {Py_tp_traverse, traverse}, {Py_tp_clear, clear},
                           {Py_tp_methods, methods}, {Py_tp_getset, attributes}, {0, NULL}};
    PyType_Spec spec = {"acollpy._calls.Binding", sizeof(struct binding), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    return (binding_type = (PyTypeObject *)PyType_FromSpec(&spec)) && !PyModule_AddType(module, binding_type) &&
           !PyModule_AddFunctions(module, functions);
}
