#include "python/setup.h"

#include "base/hot.h"
#include "engine/background.h"
#include "engine/connect.h"
#include "os/process.h"
#include "python/reach.h"
#include "python/requests.h"
#include "transport/step.h"

/* The node that this process offers to new communicators. */
static struct {
    struct node *node;
    PyObject *object, *shared_choices;
    bool has_all; /* it has all of COMM_WORLD, and the launcher says so too */
} offered;

/* The binding holds the node from here on, since the context may have an area there. */
HOT static bool start(struct binding *binding, bool nonblocking) {
    PyObject *before = binding->node;
    binding->node = Py_XNewRef(offered.object);
    Py_XDECREF(before);
    return connect_prepare(binding->context, binding->handle, offered.node, nonblocking) || binding_raise(binding);
}

/* Python doesn't count the threads of compiled code, and a process has one invitation. */
static bool is_undivided(void) {
    PyObject *others = requests_in_flight() || !process_on_main_thread() ? NULL : PyObject_CallNoArgs(py.count_threads);
    bool alone = others && PyObject_Not(others) == 1;
    Py_XDECREF(others);
    PyErr_Clear();
    return alone;
}

static bool finish_in_python(struct binding *binding, bool strict) {
    if (!binding_check_signals(binding, strict) || !binding_owner(binding))
        return context_give_up(binding->context), false;
    PyObject *result = PyObject_CallMethod(py.support, "set_up", "OO", binding->owner, strict ? Py_True : Py_False);
    Py_XDECREF(result);
    return result;
}

static bool connect(struct binding *binding, bool strict) {
    PyObject *shared_choices = Py_XNewRef(offered.shared_choices);
    bool alone = binding->context->size == 1, done = alone || start(binding, false), made = false;
    if (done && !alone) {
        bool undivided = is_undivided();
        PyThreadState *thread = PyEval_SaveThread();
        made = connect_briefly(binding->context, undivided) == CONNECTION_MADE;
        PyEval_RestoreThread(thread);
    }
    done = done && (made ? binding_adopt(binding, binding->node, shared_choices) : finish_in_python(binding, strict));
    if (made && !done)
        context_give_up(binding->context);
    connect_finish(binding->context);
    Py_XDECREF(shared_choices);
    /* After a refusal the ranks are still in step, and may try again. */
    if (done || binding->context->status.failure.fault)
        binding->state = BINDING_READY;
    return done;
}

/* What nonblocking calls have set up stays, unless it had to do without something, or was refused. */
static void settle(struct binding *binding) {
    connect_finish(binding->context);
    Py_CLEAR(binding->expected);
    binding->state = BINDING_READY;
    if (binding->context->status.failure.fault || (binding->choices && !binding->provisional))
        return;
    context_close(binding->context);
    binding->state = BINDING_NEW;
    binding->choices = NULL;
    binding->provisional = false;
    Py_CLEAR(binding->owner);
}

static bool make_ready(struct binding *binding, bool strict) {
    if (queue_is_driven_here(&binding->queue))
        return true;
    if (binding->posted && !requests_drain(binding, strict))
        return false;
    if (binding->state == BINDING_POSTED)
        settle(binding);
    if (binding->state != BINDING_NEW)
        return true;
    if (binding->busy)
        return binding_refuse(binding);
    binding->busy = true;
    bool done = connect(binding, strict);
    binding->busy = false;
    return done;
}

HOT bool binding_find_slowly(PyObject *comm, bool strict, struct binding **binding) {
    if (!binding_look_up(comm, strict, binding))
        return false;
    if (!*binding || ((*binding)->state == BINDING_READY && !(*binding)->posted))
        return true;
    PyObject *held = Py_NewRef((PyObject *)*binding); /* another thread may free the communicator meanwhile */
    bool done =
        make_ready(*binding, strict) && (Py_REFCNT(held) > 1 || REFUSE(ValueError, "the communicator has been freed"));
    Py_DECREF(held);
    return done;
}

static struct binding *binding_in(PyObject *object) {
    return Py_IS_TYPE(object, binding_type) || REFUSE(TypeError, "%R is no binding", object) ? (struct binding *)object
                                                                                             : NULL;
}

static PyObject *set_up(PyObject *module, PyObject *object) {
    (void)module;
    struct binding *binding = binding_in(object);
    return binding && binding_find_slowly(object, false, &binding) ? Py_NewRef(Py_None) : NULL;
}

static bool post_set_up(struct binding *binding) {
    struct posted *posted = requests_create(binding, NULL);
    if (!posted)
        return false;
    binding->state = BINDING_POSTED;
    bool done = start(binding, true) &&
                (!offered.has_all || !binding->context->mine || binding_expect(binding, offered.shared_choices)) &&
                (background_start(binding->context) || binding_raise(binding));
    if (done) {
        posted->request.kind = REQUEST_SET_UP;
        posted->request.has_host_step = posted->request.slow = !binding->expected;
        posted->uses_comm = true;
        requests_post(posted);
    } else {
        context_give_up(binding->context);
        binding->state = BINDING_READY;
    }
    Py_DECREF((PyObject *)posted);
    return done;
}

bool setup_post_if_local(struct binding *binding) {
    int local = offered.has_all && binding->handle ? dropin_reaches(binding->handle, binding->context->size) : 0;
    return local > 0 ? post_set_up(binding) : local == 0;
}

void setup_leave(void) {
    if (offered.node && offered.node->peers)
        offered.node->peers[offered.node->me].process->left = true;
}

static PyObject *start_set_up(PyObject *module, PyObject *object) {
    (void)module;
    struct binding *binding = binding_in(object);
    return binding && (!binding->busy || binding_refuse(binding)) && post_set_up(binding) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *offer_node(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *before[] = {offered.object, offered.shared_choices}, *object, *shared_choices;
    struct node *node;
    int local;
    if (!PyArg_ParseTuple(args, "OnO!p", &object, &node, &PyDict_Type, &shared_choices, &local))
        return NULL;
    if (offered.node && node->size < offered.node->size)
        Py_RETURN_NONE;
    setup_leave();
    offered.node = node;
    offered.has_all = local && node->of_world && node->count == node->size;
    offered.object = Py_NewRef(object);
    offered.shared_choices = Py_NewRef(shared_choices);
    Py_XDECREF(before[0]);
    Py_XDECREF(before[1]);
    Py_RETURN_NONE;
}

static PyObject *all_on_device(PyObject *module, PyObject *object) {
    (void)module;
    struct binding *binding = binding_in(object);
    if (!binding || !binding_find_slowly(object, false, &binding) || !binding_enter(binding, false))
        return NULL;
    int answer = step_all_on_device(binding->context);
    binding_resume(binding->context);
    PyObject *result = answer >= 0 || binding_raise(binding) ? PyBool_FromLong(answer) : NULL;
    binding_exit(binding);
    return result;
}

static PyObject *keep_for_good(PyObject *module, PyObject *object) {
    (void)module;
    Py_INCREF(object);
    Py_RETURN_NONE;
}

PyMethodDef setup_functions[] = {
    {"keep_for_good", keep_for_good, METH_O, NULL}, {"set_up", set_up, METH_O, NULL},
    {"start_set_up", start_set_up, METH_O, NULL},   {"offer_node", offer_node, METH_VARARGS, NULL},
    {"all_on_device", all_on_device, METH_O, NULL}, {NULL, NULL, 0, NULL},
};
