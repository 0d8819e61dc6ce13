#include "python/objects/message.h"

#include "base/copy.h"

enum { MOST_PARTS = (1 << 24) - 1, RELEASE_GIL_FROM = 256 << 10 };

bool message_add_part(struct message *message, enum holder holder, const void *start, size_t bytes, PyObject *owner) {
    size_t count = message->envelope.part_count;
    if (count == MOST_PARTS)
        return REFUSE(OverflowError, "the object has too many buffers out of band; raise MPI.pickle.THRESHOLD");
    if ((count & (count - 1)) == 0) {
        struct part *parts = PyMem_Realloc(message->parts, most(1, 2 * count) * sizeof *parts);
        if (!parts)
            return PyErr_NoMemory();
        message->parts = parts;
    }
    message->parts[message->envelope.part_count++] = (struct part){{bytes, holder, 0}, (char *)start, Py_NewRef(owner)};
    return true;
}

void message_seal(struct message *message, struct workspace *workspace, enum kind kind, size_t bytes) {
    message->envelope.kind = kind;
    message->envelope.head_bytes = (uint32_t)(bytes + message_table_bytes(message));
    message->head = workspace_take(workspace, message->envelope.head_bytes);
    for (size_t k = 0; k < message->envelope.part_count; k++)
        memcpy(message->head + bytes + k * sizeof(struct part_entry), &message->parts[k], sizeof(struct part_entry));
}

bool message_set_head(struct message *message, struct workspace *workspace, enum kind kind, const void *start,
                      size_t bytes) {
    if (!workspace_reserve(workspace, bytes + message_table_bytes(message)))
        return PyErr_NoMemory();
    copy_bytes(workspace->next, start, bytes, false);
    message_seal(message, workspace, kind, bytes);
    return true;
}

static bool allocate_part(struct part *part) {
    npy_intp bytes = (npy_intp)part->entry.bytes;
    switch ((enum holder)part->entry.holder) {
    case HOLDER_ARRAY:
        return (part->owner = PyArray_SimpleNew(1, &bytes, NPY_UINT8)) &&
               (part->start = PyArray_DATA((PyArrayObject *)part->owner));
    case HOLDER_BYTEARRAY:
        return (part->owner = PyByteArray_FromStringAndSize(NULL, bytes)) &&
               (part->start = PyByteArray_AsString(part->owner));
    case HOLDER_BYTES:
    case HOLDER_STREAM:
        return (part->owner = PyBytes_FromStringAndSize(NULL, bytes)) && (part->start = PyBytes_AsString(part->owner));
    }
    __builtin_unreachable();
}

bool message_allocate(struct message *message, const struct message *original) {
    size_t count = message->envelope.part_count;
    if (!count)
        return true;
    if (message_table_bytes(message) > message->envelope.head_bytes)
        return message_garbled();
    if (!(message->parts = PyMem_Calloc(count, sizeof *message->parts)))
        return PyErr_NoMemory();
    const char *table = message->head + message->envelope.head_bytes - message_table_bytes(message);
    for (size_t k = 0; k < count; k++) {
        struct part *part = &message->parts[k];
        memcpy(&part->entry, table + k * sizeof part->entry, sizeof part->entry);
        if (original && part->entry.holder == HOLDER_STREAM) {
            *part = original->parts[k];
            Py_INCREF(part->owner);
        } else if (!allocate_part(part)) {
            return false;
        }
    }
    return true;
}

void message_copy_part(const struct message *copy, const struct message *original, size_t index) {
    const struct part *to = &copy->parts[index], *from = &original->parts[index];
    if (to->start != from->start)
        copy_bytes(to->start, from->start, from->entry.bytes, false);
}

bool message_copy(struct message *copy, const struct message *original) {
    *copy = (struct message){original->envelope, original->head, NULL};
    if (!original->parts)
        return true;
    if (!message_allocate(copy, original))
        return false;
    PyThreadState *thread = message_bytes(original) >= RELEASE_GIL_FROM ? PyEval_SaveThread() : NULL;
    for (size_t k = 0; k < copy->envelope.part_count; k++)
        message_copy_part(copy, original, k);
    if (thread)
        PyEval_RestoreThread(thread);
    return true;
}

size_t message_bytes(const struct message *message) {
    size_t bytes = message->envelope.head_bytes;
    for (size_t k = 0; message->parts && k < message->envelope.part_count; k++)
        bytes += message->parts[k].entry.bytes;
    return bytes;
}

bool message_garbled(void) {
    return RAISE_OWN(ERROR_MISMATCH, "what another rank sent is no object. Every rank must call the same collectives "
                                     "in the same order; ACOLL_CHECK=1 compares the calls across nodes");
}

void message_release_parts(struct message *message) {
    for (size_t k = 0; k < message->envelope.part_count; k++)
        Py_XDECREF(message->parts[k].owner);
    PyMem_Free(message->parts);
}
