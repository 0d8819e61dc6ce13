#include "python/state.h"

#include <pthread.h>

struct python py;
static bool forked, started;
/* From the exit handlers on, what makes imports work again. None once acoll's modules are being emptied. */
static PyObject *ending;

static void on_fork(void) {
    forked = true;
    py.ready = false;
}

bool raise_own(const char *name, const char *message) {
    PyObject *errors = PyImport_ImportModule("acollpy.model.errors");
    PyObject *kind = errors ? PyObject_GetAttrString(errors, name) : NULL;
    if (kind)
        PyErr_SetString(kind, message);
    Py_XDECREF(errors);
    Py_XDECREF(kind);
    return false;
}

bool raise_mpi(int code) {
    Py_XDECREF(PyObject_CallMethod(py.support, "raise_mpi", "i", code));
    return false;
}

PyObject *take_exception(void) {
    PyObject *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    PyErr_NormalizeException(&kind, &error, &traceback);
    if (traceback)
        PyException_SetTraceback(error, traceback);
    Py_XDECREF(kind);
    Py_XDECREF(traceback);
    return error;
}

void raise_exception(PyObject *error) {
    PyErr_Restore(Py_NewRef((PyObject *)Py_TYPE(error)), Py_NewRef(error), PyException_GetTraceback(error));
}

bool interrupt_is_pending(void) {
    bool pending = PyOS_InterruptOccurred(); /* which clears it */
    if (pending)
        PyErr_SetInterrupt();
    return pending;
}

PyObject *call_method(PyObject *method, PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    size_t total = (size_t)(count + (names ? Py_SIZE(names) : 0));
    PyObject *few[8], **all = total < 8 ? few : PyMem_Malloc((total + 1) * sizeof *all);
    if (!all)
        return PyErr_NoMemory();
    all[0] = self;
    for (size_t k = 0; k < total; k++)
        all[k + 1] = args[k];
    PyObject *result = PyObject_Vectorcall(method, all, (size_t)count + 1, names);
    if (all != few)
        PyMem_Free(all);
    return result;
}

static void *pointer_in(PyObject *capsule) { return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)); }

static bool take(PyObject *objects) {
    PyObject *world, *ops, *comm_handle, *datatype_handle, *request_handle, *request_new, *rows;
    if (!PyArg_ParseTuple(objects, "OOOOO!OOOOOOOOOOO!", &py.count_threads, &world, &py.in_place, &py.bottom,
                          &PyTuple_Type, &ops, &py.comm_type, &py.datatype_type, &py.op_type, &py.raw_buffer_type,
                          &py.request_type, &py.mpi_exception, &comm_handle, &datatype_handle, &request_handle,
                          &request_new, &PyTuple_Type, &rows))
        return false;
    for (int op = 0; op < OP_OTHER; op++)
        if (!(py.ops[op] = PyTuple_GetItem(ops, op)))
            return false;
    for (int k = 0; k < COLLECTIVES; k++) {
        PyObject *row = PyTuple_GetItem(rows, k);
        if (!row || !PyArg_ParseTuple(row, "OOn", &py.methods[false][k], &py.methods[true][k], &py.library_counters[k]))
            return false;
    }
    void *(*locate)(PyObject *) = pointer_in(comm_handle);
    if (!locate)
        return false;
    py.intracomm_type = Py_TYPE(world);
    py.comm_handle_at = (char *)locate(world) - (char *)world;
    return (py.request_handle = pointer_in(request_handle)) && (py.request_new = pointer_in(request_new)) &&
           (py.datatype_handle = pointer_in(datatype_handle));
}

bool state_can_prepare(void) { return ending != Py_None && mpi_is_active(); }

static bool restore_imports(void) {
    PyObject *result = ending && ending != Py_None ? PyObject_CallNoArgs(ending) : Py_NewRef(Py_None);
    Py_XDECREF(result);
    return result;
}

bool state_prepare(void) {
    if (!restore_imports())
        return false;
    if (forked)
        return raise_own("Error", "a forked child can't take part in collectives");
    if (started)
        return mpi.running || raise_own("Error", "MPI has been finalised");
    if (!py.support && !(py.support = PyImport_ImportModule("acollpy.api.callbacks")))
        return false;
    PyObject *objects = PyObject_CallMethod(py.support, "start", NULL); /* kept for good */
    if (!objects || !take(objects))
        return false;
    if (!started)
        pthread_atfork(NULL, NULL, on_fork);
    py.ready = !ending;
    return started = true;
}

static PyObject *set_ending(PyObject *module, PyObject *restore) {
    (void)module;
    ending = Py_NewRef(restore);
    py.ready = false;
    Py_RETURN_NONE;
}

PyMethodDef state_functions[] = {{"set_ending", set_ending, METH_O, NULL}, {NULL, NULL, 0, NULL}};
