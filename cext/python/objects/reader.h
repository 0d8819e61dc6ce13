/* A cursor in the head of a message that codec.h describes. */
#pragma once
#include "python/objects/codec.h"

/* Between nodes, a mismatched call can deliver any bytes. So every length is checked. */
struct reader {
    char *at, *end;
    const struct part *part, *parts_end;
    int kept_count;
    PyObject **kept;
};

static inline struct reader reader_of(const struct message *message, PyObject **kept) {
    return (struct reader){message->head,
                           message->head + message->envelope.head_bytes - message_table_bytes(message),
                           message->parts,
                           message->parts ? message->parts + message->envelope.part_count : NULL,
                           0,
                           kept};
}

static inline char *take(struct reader *reader, size_t bytes) {
    if (bytes > (size_t)(reader->end - reader->at))
        return NULL;
    reader->at += bytes;
    return reader->at - bytes;
}

static inline bool get(struct reader *reader, void *value, size_t bytes) {
    const char *start = take(reader, bytes);
    return start && memcpy(value, start, bytes);
}

static inline const struct part *take_part(struct reader *reader) {
    return reader->part == reader->parts_end ? NULL : reader->part++;
}

/* Reads a scalar or an array, after its tag. */
static inline bool get_numbers(struct reader *reader, int tag, struct numbers *numbers) {
    const char *description = reader->at - 1;
    struct numpy_form *form = &numbers->form;
    numbers->is_scalar = (tag & ~TAG_KEPT) == TAG_SCALAR;
    if (!get(reader, form, sizeof *form) || !numpy_number(form->type) ||
        form->dimensions > (numbers->is_scalar ? 0 : MOST_DIMENSIONS))
        return false;
    numbers->bytes = (size_t)PyDataType_ELSIZE(numpy_number(form->type));
    for (npy_intp *length = numbers->shape; length < numbers->shape + form->dimensions; length++)
        if (!get(reader, length, sizeof *length) || __builtin_mul_overflow(numbers->bytes, *length, &numbers->bytes))
            return false;
    numbers->description_bytes = (size_t)(reader->at - description);
    if (!(tag & TAG_IN_PART))
        return (numbers->start = take(reader, numbers->bytes));
    const struct part *part = take_part(reader);
    return part && (numbers->start = part->start) && part->entry.bytes == numbers->bytes;
}

/* As pickle makes them, which is anew even for a single byte. */
static inline PyObject *new_bytes(const char *start, Py_ssize_t length) {
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, length);
    if (bytes)
        memcpy(PyBytes_AsString(bytes), start, (size_t)length);
    return bytes;
}
