#include "python/choices.h"

#include "base/hot.h"

#define CAPSULE "acollpy.choices"

unsigned choices_generation;

static void forget(struct choices *choices) {
    for (int collective = 0; collective < COLLECTIVES; collective++) {
        struct answers *answers = choices->answers[collective];
        choices->answers[collective] = NULL;
        for (unsigned k = 0; answers && k < answers->count; k++)
            Py_XDECREF(answers->entries[k].algorithm);
        PyMem_Free(answers);
    }
    choices->generation = choices_generation;
}

HOT struct choices *choices_in(PyObject *capsule) { return PyCapsule_GetPointer(capsule, CAPSULE); }

static void destroy(PyObject *capsule) {
    struct choices *choices = choices_in(capsule);
    forget(choices);
    Py_XDECREF(choices->kept);
    PyMem_Free(choices);
}

PyObject *choices_create(PyObject *kept) {
    struct choices *choices = PyMem_Calloc(1, sizeof *choices);
    PyObject *capsule = choices ? PyCapsule_New(choices, CAPSULE, destroy) : PyErr_NoMemory();
    if (!capsule)
        PyMem_Free(choices);
    else if (!(choices->kept = kept ? Py_NewRef(kept) : PyDict_New()))
        Py_CLEAR(capsule);
    return capsule;
}

static void remember(struct choices *choices, int collective, struct answer answer) {
    if (choices->generation != choices_generation)
        forget(choices);
    struct answers **answers = &choices->answers[collective];
    if (!*answers && !(*answers = PyMem_Calloc(1, sizeof **answers)))
        return;
    struct answer *entry =
        &(*answers)->entries[(*answers)->count < ANSWERS ? (*answers)->count++ : (*answers)->next++ % ANSWERS];
    Py_XINCREF(answer.algorithm);
    Py_XDECREF(entry->algorithm);
    *entry = answer;
}

struct choice *choices_ask(struct choices *choices, PyObject *owner, const struct question *question) {
    struct answer answer = {.element = question->element, .op = question->op, .algorithm = question->algorithm};
    int by_root;
    PyObject *given = PyObject_CallMethod(py.support, "choose", "OOiniiiO", owner, choices->kept, question->collective,
                                          question->nbytes, question->element, question->op, question->root,
                                          or_none(question->algorithm));
    bool parsed = given && PyArg_ParseTuple(given, "nnnp", &answer.choice, &answer.low, &answer.high, &by_root);
    Py_XDECREF(given);
    if (!parsed)
        return NULL;
    answer.hash = algorithm_hash(question->algorithm);
    answer.root = by_root ? question->root : -1;
    remember(choices, question->collective, answer);
    return answer.choice;
}
