#include "python/state/state.h"

#include <stdarg.h>

struct python py;

bool raise_error(const struct error *error) {
    if (PyErr_Occurred())
        return false;
    PyObject *made = py.hooks ? PyObject_CallMethod(py.hooks, "make_error", "iy", error->kind, error->text)
                              : PyErr_Format(PyExc_RuntimeError, "%s", error->text);
    if (made)
        PyErr_SetObject((PyObject *)Py_TYPE(made), made);
    Py_XDECREF(made);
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

static void *pointer_in(PyObject *capsule) { return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)); }

PyObject *call_back(const char *name, const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyObject *args = Py_VaBuildValue(format, values), *function = NULL, *result = NULL;
    va_end(values);
    PyObject *restored = !args      ? NULL
                         : py.hooks ? PyObject_CallMethod(py.hooks, "restore_imports", NULL)
                                    : Py_NewRef(Py_None);
    if (restored && (py.callbacks || (py.callbacks = PyImport_ImportModule("acollpy.api.callbacks"))) &&
        (function = PyObject_GetAttrString(py.callbacks, name)))
        result = PyObject_CallObject(function, args);
    Py_XDECREF(restored);
    Py_XDECREF(function);
    Py_XDECREF(args);
    return result;
}

bool state_load(void) {
    PyObject *world, *ops, *comm_handle, *datatype_handle, *op_handle, *request_new, *rows;
    PyObject *objects = py.ready ? NULL : call_back("mpi4py_objects", "()"); /* kept for good */
    if (!objects ||
        !PyArg_ParseTuple(objects, "OOOO!OOOOOOOOOO!", &world, &py.in_place, &py.bottom, &PyTuple_Type, &ops,
                          &py.comm_type, &py.datatype_type, &py.op_type, &py.raw_buffer_type, &py.mpi_exception,
                          &comm_handle, &datatype_handle, &op_handle, &request_new, &PyTuple_Type, &rows))
        return py.ready;
    for (int op = 0; op < OP_OTHER; op++)
        if (!(py.ops[op] = PyTuple_GetItem(ops, op)))
            return false;
    for (int k = 0; k < COLLECTIVES; k++) {
        PyObject *row = PyTuple_GetItem(rows, k);
        if (!row || !PyArg_ParseTuple(row, "OO", &py.methods[false][k], &py.methods[true][k]))
            return false;
    }
    void *(*locate)(PyObject *) = pointer_in(comm_handle);
    if (!locate)
        return false;
    py.intracomm_type = Py_TYPE(world);
    py.comm_handle_at = (char *)locate(world) - (char *)world;
    return py.ready = (py.request_new = pointer_in(request_new)) && (py.op_handle = pointer_in(op_handle)) &&
                      (py.datatype_handle = pointer_in(datatype_handle));
}

bool state_prepare(void) { return state_load() && (engine_start() || raise_error(error_latest())); }
