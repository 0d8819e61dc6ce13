#include "python/overlap.h"

bool overlap_refuse(void) {
    return REFUSE(ValueError, "sbuf and rbuf overlap in part; pass separate buffers, or MPI.IN_PLACE as sbuf");
}

static bool same_view(PyArrayObject *a, PyArrayObject *b) {
    size_t bytes = (size_t)PyArray_NDIM(a) * sizeof(npy_intp);
    return PyArray_DATA(a) == PyArray_DATA(b) && PyArray_NDIM(a) == PyArray_NDIM(b) &&
           !memcmp(PyArray_DIMS(a), PyArray_DIMS(b), bytes) && !memcmp(PyArray_STRIDES(a), PyArray_STRIDES(b), bytes);
}

/* They travel as copies, so a case that is too hard for NumPy does no harm. */
bool overlap_check_strided(const struct buffer *send, const struct buffer *receive) {
    PyArrayObject *a = send->strided ? send->strided : send->array,
                  *b = receive->strided ? receive->strided : receive->array;
    if (!a || !b || !send->bare || !receive->bare || same_view(a, b))
        return true;
    PyObject *numpy = PyImport_ImportModule("numpy");
    PyObject *shares = numpy ? PyObject_CallMethod(numpy, "shares_memory", "OOi", a, b, 10000) : NULL;
    PyErr_Clear();
    Py_XDECREF(numpy);
    Py_XDECREF(shares);
    return shares != Py_True || overlap_refuse();
}

/* The bytes between the lowest and the highest of all regions. */
static struct region hull(const struct region *regions, int count) {
    uintptr_t lowest = UINTPTR_MAX, highest = 0;
    struct region all;
    for (const struct region *region = regions; region < regions + count; region++) {
        ptrdiff_t low = 0, high = (ptrdiff_t)region->bytes;
        if (region->bytes && (!region->layout.depth || layout_span(&region->layout, region->bytes, &low, &high))) {
            lowest = least(lowest, (uintptr_t)(region->start + low));
            highest = most(highest, (uintptr_t)(region->start + high));
        }
    }
    region_set(&all, (char *)lowest, highest ? highest - lowest : 0);
    return all;
}

bool overlap_resolve(struct prepared *prepared, int size, bool refuses) {
    struct call *call = &prepared->call;
    struct region input, output;
    region_set(&input, call->input, call->sends ? 0 : buffer_bytes(&prepared->send));
    region_set(&output, call->output, call->receives ? 0 : buffer_bytes(&prepared->receive));
    const struct region *sends = call->sends ? call->sends : &input;
    const struct region *receives = call->receives ? call->receives : &output;
    int send_count = call->sends ? size : 1, receive_count = call->receives ? size : 1;
    struct region out = hull(sends, send_count), in = hull(receives, receive_count);
    bool copies = false;
    if (!overlap(out.start, out.bytes, in.start, in.bytes))
        return true;
    for (const struct region *a = sends; !copies && a < sends + send_count; a++) {
        for (const struct region *b = receives; !copies && b < receives + receive_count; b++) {
            copies = a->layout.depth || b->layout.depth || overlap(a->start, a->bytes, b->start, b->bytes);
            if (copies && refuses && !a->layout.depth && !b->layout.depth)
                return overlap_refuse();
        }
    }
    if (!copies)
        return true;
    if (!buffer_set_aside(&prepared->send))
        return false;
    call->input = call->sends ? NULL : prepared->send.packed;
    return true;
}
