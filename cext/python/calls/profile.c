#include "python/calls/profile.h"

#include <dlfcn.h>

#include "base/hash.h"
#include "profile/profile.h"
#include "python/calls/method.h"
#include "python/state/hooks.h"

/* Every Python from 3.11 on has these, though none lists them as stable. */
PyAPI_FUNC(int) PyGILState_Check(void);
PyAPI_FUNC(PyFrameObject *) PyFrame_GetBack(PyFrameObject *frame);
PyAPI_FUNC(int) PyFrame_GetLasti(PyFrameObject *frame);

enum { MOST_METHODS = 512, MOST_FILES = 32 };

static struct profiler *loaded;
static PyObject *filename;
static struct function methods[MOST_METHODS];

/* Of the frames that follow each other in one file, only the innermost counts. */
static uint64_t walk(FILE *out) {
    uint64_t hash = 0;
    PyObject *previous = NULL;
    PyFrameObject *frame = (PyFrameObject *)Py_XNewRef((PyObject *)PyEval_GetFrame()), *outer;
    for (int files = 0; frame; frame = outer) {
        PyObject *code = (PyObject *)PyFrame_GetCode(frame), *path = PyObject_GetAttr(code, filename);
        if (path && path != previous && ++files) {
            hash = hash_add(hash_add(hash, (uintptr_t)code), (uint64_t)PyObject_Hash(path) + PyFrame_GetLasti(frame));
            PyObject *bytes = out ? PyUnicode_EncodeFSDefault(path) : NULL;
            if (bytes)
                fprintf(out, FIELD_END "%s:%d", PyBytes_AsString(bytes), PyFrame_GetLineNumber(frame));
            Py_XDECREF(bytes);
        }
        outer = files < MOST_FILES ? PyFrame_GetBack(frame) : NULL;
        previous = path;
        Py_XDECREF(path);
        Py_DECREF(code);
        Py_DECREF((PyObject *)frame);
    }
    return hash;
}

/* Compiled code that has released the GIL may hold a lock for which another thread waits with it. */
static bool can_have_gil(void) {
    return Py_IsInitialized() && PyGILState_GetThisThreadState() && (PyGILState_Check() || is_only_python_thread());
}

/* No code of the program's may run here, so neither may the collector. */
static uint64_t stack(bool has_gil, FILE *out) {
    PyObject *kind, *error, *traceback;
    if (!has_gil && !can_have_gil())
        return 0;
    PyGILState_STATE gil = has_gil ? PyGILState_LOCKED : PyGILState_Ensure();
    bool collects = PyGC_Disable();
    PyErr_Fetch(&kind, &error, &traceback);
    uint64_t hash = walk(out);
    PyErr_Restore(kind, error, traceback);
    if (collects)
        PyGC_Enable();
    if (!has_gil)
        PyGILState_Release(gil);
    return hash;
}

static PyObject *load_profile(PyObject *module, PyObject *path) {
    (void)module;
    const char *text = PyBytes_AsString(path);
    void *library = text ? dlopen(text, RTLD_NOW | RTLD_GLOBAL) : NULL;
    if (!library || !(loaded = dlsym(library, "acoll_profiler")))
        return text ? PyErr_Format(PyExc_OSError, "%s", dlerror()) : NULL;
    if (!(filename = PyUnicode_InternFromString("co_filename")))
        return NULL;
    loaded->stack = stack;
    Py_RETURN_NONE;
}

static PyObject *call(const struct invocation *invocation, int number) {
    bool timed = loaded->begin((struct origin){&methods[number], NULL});
    PyObject *result = method_pass(invocation);
    if (timed)
        loaded->end(!result);
    return result;
}

static PyObject *timed(PyObject *module, PyObject *args) {
    (void)module;
    static int count;
    const char *name;
    PyObject *function;
    if (!PyArg_ParseTuple(args, "sO", &name, &function))
        return NULL;
    const struct function *known = loaded && count < MOST_METHODS ? loaded->find(name) : NULL;
    if (!known)
        Py_RETURN_NONE;
    methods[count] = *known;
    if (!(methods[count].name = strdup(name)))
        return PyErr_NoMemory();
    return method_create(&(struct replacement){"", call, count++}, function);
}

static PyObject *start_profile(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    if (loaded)
        loaded->start();
    Py_RETURN_NONE;
}

PyMethodDef profile_functions[] = {
    {"load_profile", load_profile, METH_O, NULL},
    {"start_profile", start_profile, METH_NOARGS, NULL},
    {"timed", timed, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
