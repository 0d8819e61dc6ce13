/* Contiguous copies of buffers that the engine can't use where they lie. */
#include "python/buffer.h"

static bool fill_stand_in(struct buffer *buffer) {
    return !buffer->strided || PyArray_CopyInto(buffer->array, buffer->strided) == 0;
}

static bool allocate(struct buffer *buffer, size_t bytes) {
    if (!(buffer->packed = malloc(bytes + 1)))
        PyErr_NoMemory();
    return buffer->packed;
}

static bool pack_all(struct buffer *buffer, bool filled) {
    if (buffer->parts != &buffer->whole)
        return buffer_cut(buffer, filled, true);
    buffer->packs_all = true;
    return allocate(buffer, items_bytes(&buffer->whole)) &&
           (!filled || items_pack(&buffer->whole, buffer->packed, false));
}

bool buffer_flatten_slowly(struct buffer *buffer, bool filled, char **start) {
    struct region region;
    if (buffer->strided)
        return !filled || fill_stand_in(buffer);
    if (buffer->part_count == 1 && items_region(&buffer->whole, &region) && region.layout.depth == 0) {
        *start = region.start;
        return true;
    }
    bool packed = pack_all(buffer, filled);
    *start = buffer->packed;
    return packed;
}

bool buffer_set_aside(struct buffer *buffer) {
    free(buffer->packed);
    buffer->packed = NULL;
    return pack_all(buffer, true);
}

static bool is_packed(const struct buffer *buffer, int part, struct region *region) {
    return buffer->packs_all || !items_region(&buffer->parts[part], region);
}

bool buffer_cut(struct buffer *buffer, bool filled, bool packs_all) {
    size_t bytes = 0;
    buffer->packs_all = packs_all;
    if (filled && !fill_stand_in(buffer))
        return false;
    for (int k = 0; k < buffer->part_count; k++)
        if (is_packed(buffer, k, &buffer->regions[k]))
            bytes += items_bytes(&buffer->parts[k]);
    if (!bytes && !packs_all)
        return true;
    if (!allocate(buffer, bytes))
        return false;
    char *next = buffer->packed;
    for (int k = 0; k < buffer->part_count; k++) {
        if (!is_packed(buffer, k, &buffer->regions[k]))
            continue;
        region_set(&buffer->regions[k], next, items_bytes(&buffer->parts[k]));
        if (filled && !items_pack(&buffer->parts[k], next, false))
            return false;
        next += buffer->regions[k].bytes;
    }
    return true;
}

bool buffer_finish_slowly(struct buffer *buffer) {
    struct region unused;
    char *next = buffer->packed;
    for (int k = 0; next && k < buffer->part_count; k++) {
        if (!is_packed(buffer, k, &unused))
            continue;
        if (!items_pack(&buffer->parts[k], next, true))
            return false;
        next += items_bytes(&buffer->parts[k]);
    }
    return !buffer->strided || PyArray_CopyInto(buffer->strided, buffer->array) == 0;
}

bool buffer_detach(struct buffer *buffer) {
    if (!buffer->packed)
        return true;
    if (!(buffer->detached = PyMem_Calloc((size_t)buffer->part_count, sizeof *buffer->detached)))
        return PyErr_NoMemory();
    for (int k = 0; k < buffer->part_count; k++) {
        if (!items_detach(&buffer->parts[k], &buffer->detached[k]))
            return false;
    }
    return true;
}

void buffer_drop_detached(struct buffer *buffer) {
    for (int k = 0; k < buffer->part_count; k++)
        datatype_drop(&buffer->detached[k]);
    PyMem_Free(buffer->detached);
}
