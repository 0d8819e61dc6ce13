/* Objects to pickles. objects/encode.c decides what it can take, and this only puts its encoding in pickle's words. */
#pragma once
#include "python/messages/dialect.h"

/* Runs of bytes that make a pickle when joined. The first starts `text`, and the others are placed from there. */
struct pickle {
    PyObject *text; /* perhaps with room to spare */
    char *start;
    struct message encoded; /* keeps the runs outside `text` alive */
    int64_t bytes;          /* of all the runs */
    int runs;               /* 0 for one that pickle has made */
    int lengths[2 * MOST_OBJECTS + 1];
    intptr_t places[2 * MOST_OBJECTS + 1];
};

/* False after an exception. A snapshot is a single run. In any other pickle, long
 * arrays and bytes stay in their own memory. */
bool pickle_dump(PyObject *object, bool snapshot, struct pickle *pickle);

static inline void pickle_clear(struct pickle *pickle) {
    Py_CLEAR(pickle->text);
    message_clear(&pickle->encoded);
}
