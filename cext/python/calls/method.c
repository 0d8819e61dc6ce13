#include "python/calls/method.h"

#include <structmember.h>

#include "base/hot.h"

/* Python 3.11 has these too, but only 3.12 lists them as stable. */
enum { HAS_VECTORCALL = 1 << 11 };
PyAPI_FUNC(PyObject *) PyVectorcall_Call(PyObject *callable, PyObject *args, PyObject *keywords);
PyAPI_FUNC(PyObject *) PyMethod_New(PyObject *function, PyObject *self);

/* It lives as long as the class that it is put in, which is for good. */
struct stand_in {
    PyObject_HEAD PyObject *(*vectorcall)(struct stand_in *, PyObject *const *, size_t, PyObject *);
    struct replacement method;
    PyObject *original;
};

HOT static PyObject *call(struct stand_in *self, PyObject *const *args, size_t count, PyObject *names) {
    struct invocation invocation = {self->original, args, (Py_ssize_t)(count & PY_SSIZE_T_MAX), names};
    return invocation.count ? self->method.serve(&invocation, self->method.detail) : method_pass(&invocation);
}

static PyObject *bind(PyObject *self, PyObject *instance, PyObject *type) {
    return (void)type, instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

static PyObject *get_attribute(struct stand_in *self, PyObject *name) {
    static const char *const own[] = {"__wrapped__", "__class__", "__get__", "__call__"};
    for (size_t k = 0; k < sizeof own / sizeof *own; k++)
        if (!PyUnicode_CompareWithASCIIString(name, own[k]))
            return PyObject_GenericGetAttr((PyObject *)self, name);
    return PyObject_GetAttr(self->original, name);
}

static PyObject *show(struct stand_in *self) { return PyObject_Repr(self->original); }

PyObject *method_create(const struct replacement *method, PyObject *original) {
    static PyMemberDef members[] = {
        {"__vectorcalloffset__", T_PYSSIZET, offsetof(struct stand_in, vectorcall), READONLY, NULL},
        {"__wrapped__", T_OBJECT, offsetof(struct stand_in, original), READONLY, NULL},
        {NULL, 0, 0, 0, NULL},
    };
    static PyObject *type;
    PyType_Slot slots[] = {{Py_tp_call, PyVectorcall_Call}, {Py_tp_descr_get, bind},
                           {Py_tp_getattro, get_attribute}, {Py_tp_repr, show},
                           {Py_tp_members, members},        {0, NULL}};
    PyType_Spec spec = {"acollpy._calls.Method", sizeof(struct stand_in), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE |
                            Py_TPFLAGS_METHOD_DESCRIPTOR | HAS_VECTORCALL,
                        slots};
    struct stand_in *made =
        type || (type = PyType_FromSpec(&spec)) ? PyObject_New(struct stand_in, (PyTypeObject *)type) : NULL;
    if (made) {
        made->vectorcall = call;
        made->method = *method;
        made->original = Py_NewRef(original);
    }
    return (PyObject *)made;
}
