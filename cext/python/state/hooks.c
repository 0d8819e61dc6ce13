#include "python/state/hooks.h"

#include "base/hot.h"
#include "core/wait.h"
#include "engine/choice.h"

/* Every Python from 3.11 on has these, though none lists them as stable. */
PyAPI_FUNC(PyThreadState *) PyInterpreterState_ThreadHead(PyInterpreterState *interpreter);
PyAPI_FUNC(PyThreadState *) PyThreadState_Next(PyThreadState *thread);

static _Thread_local struct {
    bool in_python;        /* the call is one of Python code */
    bool attending;        /* otherwise the call is addressed to MPI, and like the library's it ends without the GIL */
    PyThreadState **place; /* while it is in the engine with the GIL */
} caller;

HOT PyThreadState *engine_enter(bool attends) {
    caller.in_python = true;
    caller.attending = attends;
    return PyEval_SaveThread();
}

HOT void engine_enter_briefly(bool attends, PyThreadState **thread) {
    caller.in_python = true;
    caller.attending = attends;
    *(caller.place = thread) = NULL;
}

HOT static void unlock(void) {
    if (caller.place)
        *caller.place = PyEval_SaveThread();
    caller.place = NULL;
}

bool is_only_python_thread(void) {
    PyThreadState *thread = Py_IsInitialized() ? PyGILState_GetThisThreadState() : NULL;
    return thread && PyInterpreterState_ThreadHead(PyThreadState_GetInterpreter(thread)) == thread &&
           !PyThreadState_Next(thread);
}

/* Compiled code may have threads that Python doesn't know. */
static bool is_only_thread(void) { return caller.in_python && is_only_python_thread(); }

__attribute__((constructor)) static void load(void) {
    wait_hooks.unlock = unlock;
    wait_hooks.is_only_thread = is_only_thread;
}

HOT void engine_exit(PyThreadState *thread) {
    caller.in_python = caller.attending = false;
    caller.place = NULL;
    if (thread)
        PyEval_RestoreThread(thread);
}

static bool attend(const char *warning) {
    if (!caller.attending || !py.hooks)
        return wait_print(warning);
    PyGILState_STATE gil = PyGILState_Ensure();
    bool well =
        !PyErr_Occurred() && !PyErr_CheckSignals() && !(warning && PyErr_WarnEx(PyExc_RuntimeWarning, warning, 1));
    PyGILState_Release(gil);
    return caller.attending = true, well; /* a handler may have made a call of its own */
}

static char *copy_bytes_of(PyObject *bytes) { return PyBytes_Check(bytes) ? strdup(PyBytes_AsString(bytes)) : NULL; }

/* A thread that compiled code has started might wait for ever for the GIL, so it makes do with an earlier reading. */
static char *read_rules(bool with_tables, char **files) {
    char *text = NULL;
    if (!py.hooks || !PyGILState_GetThisThreadState())
        return NULL;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *found = PyObject_CallMethod(py.hooks, "read_rules", "i", with_tables);
    if (found)
        text = copy_bytes_of(PyTuple_GetItem(found, 0));
    else
        PyErr_WriteUnraisable(py.hooks);
    for (Py_ssize_t k = 1; found && k <= RULE_FILES; k++)
        files[k - 1] = copy_bytes_of(PyTuple_GetItem(found, k));
    Py_XDECREF(found);
    PyGILState_Release(gil);
    return text;
}

/* A caller that attends gets the exception itself, and any other its words. */
static void pass_exception(bool attends) {
    PyObject *error = take_exception(), *text = PyObject_Str(error);
    const char *words = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    error_set(PyErr_GivenExceptionMatches(error, PyExc_ValueError) ? ERROR_VALUE : ERROR_OTHER, "%s",
              words ? words : "");
    PyErr_Clear();
    if (attends)
        raise_exception(error);
    Py_XDECREF(text);
    Py_DECREF(error);
}

static enum verdict ask(struct communicator *communicator, const struct question *question, const char *name,
                        struct answer *answer) {
    bool attends = caller.attending;
    if (!py.hooks)
        return VERDICT_NONE;
    unlock(); /* Python's code may come back into the engine without the GIL */
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *given = PyObject_CallMethod(py.hooks, "choose", "nnzn", communicator, question, name, answer);
    enum verdict verdict = !given ? VERDICT_ERROR : given == Py_True ? VERDICT_GIVEN : VERDICT_NONE;
    if (!given)
        pass_exception(attends);
    Py_XDECREF(given);
    PyGILState_Release(gil);
    caller.attending = attends;
    return verdict;
}

static PyObject *set_hooks(PyObject *module, PyObject *hooks) {
    (void)module;
    py.hooks = hooks == Py_None ? NULL : Py_NewRef(hooks);
    wait_hooks.attend = attend;
    rules_reader = read_rules;
    choice_asker = ask;
    Py_RETURN_NONE;
}

static PyObject *preload_rules(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    rules_release(rules_own(false));
    Py_RETURN_NONE;
}

PyMethodDef hook_functions[] = {
    {"set_hooks", set_hooks, METH_O, NULL},
    {"preload_rules", preload_rules, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
