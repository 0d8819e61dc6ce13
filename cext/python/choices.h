/* The algorithms lately chosen. Communicators of one node, topology and rank share them, unless they choose otherwise.
 */
#pragma once
#include "api.h"
#include "python/state.h"

/* What a choice depends on. */
struct question {
    int collective, element, op, root;
    size_t nbytes;
    PyObject *algorithm; /* NULL unless it is forced */
};

/* A choice, and the questions that it answers. */
struct answer {
    size_t low, high;
    int element, op;
    int root; /* -1 for any */
    PyObject *algorithm;
    Py_hash_t hash;
    struct choice *choice;
};

enum { ANSWERS = 24 };

struct answers {
    unsigned count, next;
    struct answer entries[ANSWERS];
};

struct choices {
    unsigned generation;
    PyObject *kept; /* a dict in which Python keeps the memory of the choices */
    struct answers *answers[COLLECTIVES];
};

/* Raising this makes all choose anew. */
extern unsigned choices_generation;

/* A capsule with a `struct choices`. `kept` may be NULL. */
PyObject *choices_create(PyObject *kept);
struct choices *choices_in(PyObject *capsule);

/* Asks a Python context, and remembers the answer. NULL after an exception. */
struct choice *choices_ask(struct choices *choices, PyObject *owner, const struct question *question);

/* Comparing the text of each earlier name would handicap the later ones in the tuner's races. */
static inline Py_hash_t algorithm_hash(PyObject *name) {
    return name && PyUnicode_CheckExact(name) ? PyObject_Hash(name) : 0;
}

static inline struct choice *choices_find(const struct choices *choices, const struct question *question) {
    const struct answers *answers =
        choices->generation == choices_generation ? choices->answers[question->collective] : NULL;
    Py_hash_t hash = algorithm_hash(question->algorithm);
    for (unsigned k = 0; answers && k < answers->count; k++) {
        const struct answer *answer = &answers->entries[k];
        if (answer->hash == hash && question->nbytes >= answer->low && question->nbytes <= answer->high &&
            answer->element == question->element && answer->op == question->op &&
            (answer->root < 0 || answer->root == question->root) &&
            (answer->algorithm == question->algorithm ||
             (answer->algorithm && question->algorithm &&
              PyUnicode_Compare(answer->algorithm, question->algorithm) == 0)))
            return answer->choice;
    }
    return NULL;
}
