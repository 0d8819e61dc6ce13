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

bool buffer_flatten_slowly(struct buffer *buffer, bool filled, char **start) {
    struct region region;
    if (buffer->strided)
        return !filled || fill_stand_in(buffer);
    if (items_region(&buffer->whole, &region) && region.layout.depth == 0) {
        *start = region.start;
        return true;
    }
    buffer->packs_all = true;
    if (!allocate(buffer, items_bytes(&buffer->whole)))
        return false;
    *start = buffer->packed;
    return !filled || items_pack(&buffer->whole, buffer->packed, false);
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
