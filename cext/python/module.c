/* acollpy._calls: a second module in the shared object that cffi builds, for what has to be faster than cffi. */
#include "python/state/hooks.h"

#include "python/arrays/allocator.h"
#include "python/arrays/rows.h"
#include "python/calls/communicators.h"
#include "python/calls/describe.h"
#include "python/calls/forward.h"
#include "python/calls/patch.h"
#include "python/calls/profile.h"
#include "python/calls/requests.h"
#include "python/calls/signatures.h"
#include "python/messages/methods.h"
#include "python/objects/methods.h"

static PyObject *stand_in(PyObject *module, PyObject *args) {
    (void)module;
    const struct replacement *lists[] = {collective_methods, object_methods};
    const char *name;
    PyObject *original;
    if (!PyArg_ParseTuple(args, "zO", &name, &original) || !state_load() || !objects_start())
        return NULL;
    for (size_t k = 0; name && k < sizeof lists / sizeof *lists; k++)
        for (const struct replacement *method = lists[k]; method->name; method++)
            if (!strcmp(method->name, name))
                return method_create(method, original);
    return name ? Py_NewRef(Py_None) : method_create(&request_method, original);
}

static PyMethodDef functions[] = {{"stand_in", stand_in, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "acollpy._calls", .m_doc = "The collectives' entry points.",
    .m_size = -1,          .m_methods = functions,
};

static struct PyModuleDef rows_definition = {
    PyModuleDef_HEAD_INIT, .m_name = "acollpy._rows",  .m_doc = "Rows by index.",
    .m_size = -1,          .m_methods = row_functions,
};

PyMODINIT_FUNC PyInit__rows(void) { return PyModule_Create(&rows_definition); }

PyMODINIT_FUNC PyInit__calls(void) {
    PyMethodDef *lists[] = {allocator_functions, communicator_functions, describe_functions, forward_functions,
                            hook_functions,      message_functions,      patch_functions,    profile_functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && !(signatures_start(module) && requests_start(module)))
        Py_CLEAR(module);
    for (size_t k = 0; module && k < sizeof lists / sizeof *lists; k++)
        if (PyModule_AddFunctions(module, lists[k]))
            Py_CLEAR(module);
    return module;
}
