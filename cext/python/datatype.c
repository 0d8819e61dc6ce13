#include "python/datatype.h"

#include <limits.h>

/* Handles of derived datatypes are reused, so each keeps its description in an attribute, which dies with it. */
static int attribute_key;
static bool has_key;

enum { NAMED_SLOTS = 256 };
static const struct datatype *named[NAMED_SLOTS];

static int forget(mpi_handle handle, int key, void *value, void *extra) {
    (void)handle, (void)key, (void)extra;
    free(value);
    return 0;
}

static bool read_levels(struct datatype *type, size_t run, PyObject *levels) {
    struct region region;
    region_set(&region, NULL, run);
    type->opaque = levels == Py_None;
    for (Py_ssize_t k = 0; !type->opaque && k < PyList_Size(levels); k++) {
        Py_ssize_t count, stride;
        if (!PyArg_ParseTuple(PyList_GetItem(levels, k), "nn", &count, &stride))
            return false;
        type->opaque = !region_repeat(&region, (size_t)count, stride);
    }
    type->opaque |= region.bytes != type->size;
    type->layout = region.layout;
    type->dense = !type->opaque && !type->layout.depth && !type->first_run && type->extent == (ptrdiff_t)type->size;
    return true;
}

static struct datatype *describe(PyObject *object, mpi_handle handle, int *is_named) {
    PyObject *answer = PyObject_CallMethod(py.support, "describe", "(O)", object), *levels;
    struct datatype type = {.handle = handle}, *kept = NULL;
    size_t run;
    if (answer &&
        PyArg_ParseTuple(answer, "pnnnninnO", is_named, &type.size, &type.extent, &type.low, &type.high, &type.element,
                         &type.first_run, &run, &levels) &&
        read_levels(&type, run, levels)) {
        if ((kept = malloc(sizeof type)))
            *kept = type;
        else
            PyErr_NoMemory();
    }
    Py_XDECREF(answer);
    return kept;
}

static const struct datatype **named_slot(mpi_handle handle) {
    size_t slot = handle * 0x9e3779b97f4a7c15u >> 40;
    while (named[slot % NAMED_SLOTS] && named[slot % NAMED_SLOTS]->handle != handle)
        slot++; /* MPI names far fewer types than there are slots */
    return &named[slot % NAMED_SLOTS];
}

static const struct datatype *attribute_of(mpi_handle handle) {
    const struct datatype *type = NULL;
    int found = 0;
    return has_key && handle != mpi.is.null_type && mpi.Type_get_attr(handle, attribute_key, &type, &found) == 0 &&
                   found
               ? type
               : NULL;
}

static const struct datatype *look_up(PyObject *object) {
    mpi_handle handle = mpi_read_handle(py.datatype_handle(object));
    const struct datatype *known = *named_slot(handle);
    int is_named, code = 0;
    if (known || (known = attribute_of(handle)))
        return known;
    struct datatype *type = describe(object, handle, &is_named);
    if (!type)
        return NULL;
    if ((known = *named_slot(handle)) || (known = attribute_of(handle))) { /* another thread was quicker */
        free(type);
        return known;
    }
    if (is_named)
        return *named_slot(handle) = type;
    if (!has_key)
        has_key = !(code = mpi.Type_create_keyval(mpi_never_copy, forget, &attribute_key, NULL));
    if (!code && !(code = mpi.Type_set_attr(handle, attribute_key, type)))
        return type;
    free(type);
    raise_mpi(code);
    return NULL;
}

const struct datatype *datatype_of(PyObject *object, const char *name) {
    if (PyObject_TypeCheck(object, py.datatype_type))
        return look_up(object);
    PyObject *named_type = PyObject_CallMethod(py.support, "datatype_named", "Os", object, name);
    const struct datatype *type = named_type ? look_up(named_type) : NULL;
    Py_XDECREF(named_type);
    return type;
}

bool items_shorten(struct items *items, size_t bytes) {
    static const struct datatype byte = {.size = 1, .extent = 1, .high = 1, .element = TYPE_UINT8, .dense = true};
    if (items->type->dense)
        items->type = &byte;
    items->count = bytes / items->type->size;
    return items_bytes(items) == bytes;
}

bool items_detach(struct items *items, struct datatype *copy) {
    struct region unused;
    mpi_handle twin = 0;
    /* Unlike a duplicate, this doesn't copy the user's attributes. */
    int code = items_region(items, &unused) ? 0 : mpi.Type_contiguous(1, items->type->handle, &twin);
    if (code)
        return raise_mpi(code);
    *copy = *items->type;
    copy->handle = twin;
    items->type = copy;
    return !twin || !(code = mpi.Type_commit(&copy->handle)) || raise_mpi(code);
}

void datatype_drop(struct datatype *copy) {
    if (copy->handle && mpi.running)
        mpi.Type_free(&copy->handle);
}

bool items_region(const struct items *items, struct region *region) {
    const struct datatype *type = items->type;
    if (type->dense || items_bytes(items) == 0) {
        region_set(region, (char *)items->address, items_bytes(items));
        return true;
    }
    *region = (struct region){(char *)(items->address + (uintptr_t)type->first_run), type->size, type->layout};
    return !type->opaque && region_repeat(region, items->count, type->extent);
}

static bool pack_by_library(const struct items *items, char *packed, bool unpacking) {
    const struct datatype *type = items->type;
    if (type->size > INT_MAX)
        return REFUSE(ValueError, "an irregular datatype may hold at most 2 GiB; pass a larger count of a smaller one");
    for (size_t done = 0, count; done < items->count; done += count) {
        count = least(items->count - done, most(1, MPI_PIECE / type->size));
        void *address = (void *)(items->address + done * (uintptr_t)type->extent);
        char *flat = packed + done * type->size;
        int bytes = (int)(count * type->size), position = 0;
        int code = unpacking ? mpi.Unpack(flat, bytes, &position, address, (int)count, type->handle, mpi.is.comm_self)
                             : mpi.Pack(address, (int)count, type->handle, flat, bytes, &position, mpi.is.comm_self);
        if (code)
            return raise_mpi(code);
    }
    return true;
}

bool items_pack(const struct items *items, char *packed, bool unpacking) {
    struct region region;
    if (!items_region(items, &region))
        return pack_by_library(items, packed, unpacking);
    if (unpacking)
        region_unpack(&region, packed);
    else
        region_pack(packed, &region);
    return true;
}
