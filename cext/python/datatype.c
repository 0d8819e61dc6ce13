#include "python/datatype.h"

#include <limits.h>

const struct datatype datatype_null = {.element = TYPE_OTHER, .dense = true};
const struct datatype datatype_byte = {.size = 1, .extent = 1, .high = 1, .element = TYPE_UINT8, .dense = true};

/* Predefined datatypes last as long as MPI does. There is no limit to the Create_f90 ones. */
enum { BUCKET_BITS = 8 };
static struct entry {
    struct entry *next;
    struct datatype type;
} *buckets[1 << BUCKET_BITS];

static struct entry **bucket_of(mpi_handle handle) {
    return &buckets[handle * 0x9e3779b97f4a7c15u >> (64 - BUCKET_BITS)];
}

const struct datatype *datatype_predefined(mpi_handle handle) {
    for (const struct entry *entry = *bucket_of(handle); entry; entry = entry->next)
        if (entry->type.handle == handle)
            return &entry->type;
    return NULL;
}

bool datatype_remember(struct datatype *predefined) {
    PyObject *answer = PyObject_CallMethod(py.support, "element_of_handle", "k", predefined->handle);
    bool known = answer && PyArg_Parse(answer, "i", &predefined->element);
    Py_XDECREF(answer);
    struct entry *entry = known ? malloc(sizeof *entry) : NULL, **bucket = bucket_of(predefined->handle);
    if (!entry)
        return known && PyErr_NoMemory();
    *entry = (struct entry){*bucket, *predefined};
    *bucket = entry;
    return true;
}

/* Handles of derived datatypes are reused, so each keeps its description in an attribute, which dies with it. */
static int attribute_key;
static bool has_key;

static int forget(mpi_handle handle, int key, void *value, void *extra) {
    (void)handle, (void)key, (void)extra;
    free(value);
    return 0;
}

static const struct datatype *attribute_of(mpi_handle handle) {
    const struct datatype *type = NULL;
    int found = 0;
    return has_key && mpi.Type_get_attr(handle, attribute_key, &type, &found) == 0 && found ? type : NULL;
}

static const struct datatype *attach(const struct datatype *type) {
    struct datatype *kept = malloc(sizeof *kept);
    int code = 0;
    if (!kept)
        return (void *)PyErr_NoMemory();
    *kept = *type;
    if (!has_key)
        has_key = !(code = mpi.Type_create_keyval(mpi_never_copy, forget, &attribute_key, NULL));
    if (!code && !(code = mpi.Type_set_attr(type->handle, attribute_key, kept)))
        return kept;
    free(kept);
    raise_mpi(code);
    return NULL;
}

static const struct datatype *look_up(PyObject *object) {
    mpi_handle handle = mpi_read_handle(py.datatype_handle(object));
    const struct datatype *known = handle == mpi.is.null_type ? &datatype_null : datatype_predefined(handle);
    struct datatype type;
    if (known || (known = attribute_of(handle)))
        return known;
    if (!datatype_decode(handle, &type))
        return NULL;
    /* Decoding may call Python, and so let another thread be quicker. */
    known = type.predefined ? datatype_predefined(handle) : attribute_of(handle);
    return known ? known : attach(&type);
}

const struct datatype *datatype_of(PyObject *object, const char *name) {
    if (PyObject_TypeCheck(object, py.datatype_type))
        return look_up(object);
    if (!PyUnicode_Check(object))
        return (void *)PyErr_Format(PyExc_TypeError, "%s: the datatype must be an MPI.Datatype or a type code, not %R",
                                    name, object);
    static PyObject *codes;
    if (!codes && !(codes = PyDict_New()))
        return NULL;
    PyObject *named = PyDict_GetItem(codes, object);
    if (named)
        return look_up(named);
    named = PyObject_CallMethod(py.support, "datatype_named", "Os", object, name);
    const struct datatype *type = named && PyDict_SetItem(codes, object, named) == 0 ? look_up(named) : NULL;
    Py_XDECREF(named);
    return type;
}

bool items_shorten(struct items *items, size_t bytes) {
    if (items->type->dense)
        items->type = &datatype_byte;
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
    if (type->size > INT_MAX) {
        PyObject *done = PyObject_CallMethod(py.support, "pack_by_message", "knkki", items->address, items->count,
                                             type->handle, packed, unpacking);
        Py_XDECREF(done);
        return done;
    }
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
