/* The grammar of buffer arguments. */
#include "python/buffer.h"

#define MOST_BYTES ((__int128)1 << 48)

/* The items of a list or tuple; NULL where absent or None. They are borrowed from `tuple` and `pair`. */
struct spec {
    PyObject *memory, *counts, *offsets, *types;
    PyObject *tuple, *pair;
};

static bool is_sequence(PyObject *object) { return PyList_Check(object) || PyTuple_Check(object); }

static PyObject *given(PyObject *tuple, Py_ssize_t index) {
    PyObject *item = PyTuple_GetItem(tuple, index);
    return item == Py_None ? NULL : item;
}

/* `form` is 0, 'v' or 'w'. In the v form a list is counts, and only a tuple is (counts, displacements). */
static bool split(struct spec *spec, PyObject *object, const char *name, char form) {
    *spec = (struct spec){.memory = object};
    if (!is_sequence(object))
        return form != 'w' ||
               REFUSE(TypeError, "%s must be a list like [buffer, (counts, displacements), datatypes]", name);
    if (!(spec->tuple = PySequence_Tuple(object)))
        return false;
    Py_ssize_t length = PyTuple_Size(spec->tuple);
    if (length < 2 || length > 4)
        return REFUSE(ValueError,
                      "%s is a list of %zd items; it must be an array, or 2 to 4 items like [buffer, count, datatype]",
                      name, length);
    spec->memory = PyTuple_GetItem(spec->tuple, 0);
    PyObject *second = given(spec->tuple, 1);
    if (length == 2 && second &&
        (form == 'w' || PyObject_TypeCheck(second, py.datatype_type) || PyUnicode_Check(second))) {
        spec->types = second;
        return true;
    }
    spec->counts = second;
    spec->offsets = length == 4 ? given(spec->tuple, 2) : NULL;
    spec->types = length > 2 ? given(spec->tuple, length - 1) : NULL;
    if (length == 4 || !second || !(form == 'w' || (form == 'v' ? PyTuple_Check(second) : is_sequence(second))))
        return true;
    if (!(spec->pair = PySequence_Tuple(second)))
        return false;
    if (PyTuple_Size(spec->pair) != 2)
        return REFUSE(ValueError,
                      "%s: a tuple after the buffer must be (counts, displacements); pass counts alone as a list",
                      name);
    spec->counts = given(spec->pair, 0);
    spec->offsets = given(spec->pair, 1);
    return true;
}

static bool is_one_character(PyArrayObject *array) {
    return PyArray_ISSTRING(array) && PyArray_ITEMSIZE(array) == (PyArray_TYPE(array) == NPY_UNICODE ? 4 : 1);
}

static bool check_dtype(const struct buffer *buffer, int element) {
    PyArray_Descr *dtype = PyArray_DESCR(buffer->array);
    if (element == TYPE_OTHER && PyDataType_REFCHK(dtype))
        return REFUSE(TypeError, "%s has dtype %S, which holds Python objects; those mean nothing in another process",
                      buffer->name, dtype);
    if (buffer->bare && !PyArray_ISNBO(dtype->byteorder))
        return REFUSE(ValueError,
                      "%s has the byte-swapped dtype %S; convert it with a.astype(a.dtype.newbyteorder('='))",
                      buffer->name, dtype);
    if (buffer->bare && buffer->flags & BUFFER_STRICT &&
        (element == TYPE_BFLOAT16 || (element == TYPE_OTHER && !is_one_character(buffer->array))))
        return REFUSE(TypeError, "%s has dtype %S, for which MPI has no datatype", buffer->name, dtype);
    return true;
}

/* With a count or a datatype, and in mpi4py, an array is its memory. Alone it is its elements in index order. */
static bool check_order(struct buffer *buffer, bool alone) {
    bool fortran = PyArray_IS_F_CONTIGUOUS(buffer->array);
    if (!alone || buffer->flags & BUFFER_STRICT)
        return fortran ||
               REFUSE(ValueError,
                      "%s is not contiguous, so a count or datatype can't describe it; pass the array alone, or a copy",
                      buffer->name);
    if (fortran && buffer->flags & BUFFER_CUT)
        return REFUSE(ValueError,
                      "%s is Fortran-ordered, so its blocks are ambiguous. To cut it in memory order, as mpi4py does, "
                      "pass a.T or [a, type]; "
                      "for index order, pass a C-ordered copy",
                      buffer->name);
    buffer->strided = buffer->array;
    buffer->array = (PyArrayObject *)PyArray_NewLikeArray(buffer->strided, NPY_CORDER, NULL, 0);
    return buffer->array;
}

static inline enum outcome open_memory(struct buffer *buffer, PyObject *memory, bool bare, bool alone, size_t *bytes) {
    int element = TYPE_UINT8;
    buffer->bare = bare;
    *bytes = 0;
    if (!bare && (memory == Py_None || memory == py.bottom))
        return OUTCOME_OK;
    /* Given a datatype, mpi4py never looks at a buffer's format, which may be one that NumPy can't read. */
    buffer->array = !bare && buffer->flags & BUFFER_STRICT ? view_bytes(memory) : NULL;
    enum outcome outcome = buffer->array ? OUTCOME_OK : view_open(memory, buffer->name, &buffer->array, &element);
    if (outcome != OUTCOME_OK)
        return outcome;
    PyArrayObject *array = buffer->array;
    if ((element >= TYPE_OTHER || element == TYPE_BFLOAT16 || !PyArray_ISNOTSWAPPED(array)) &&
        !check_dtype(buffer, element))
        return OUTCOME_ERROR;
    if (buffer->flags & BUFFER_WRITTEN && !PyArray_ISWRITEABLE(array))
        return REFUSE(ValueError, "%s is read-only, and the result has to go there", buffer->name);
    if (!PyArray_IS_C_CONTIGUOUS(array) && !check_order(buffer, alone))
        return OUTCOME_ERROR;
    size_t size = (size_t)PyArray_ITEMSIZE(array);
    *bytes = size;
    for (int k = 0; k < PyArray_NDIM(array); k++)
        *bytes *= (size_t)PyArray_DIM(array, k);
    buffer->own.size = size;
    buffer->own.extent = buffer->own.high = (ptrdiff_t)size;
    buffer->own.low = 0;
    buffer->own.element = element;
    buffer->own.dense = true;
    return OUTCOME_OK;
}

static uintptr_t address_of(const struct buffer *buffer) {
    return buffer->array ? (uintptr_t)PyArray_DATA(buffer->array) : 0;
}

static bool read_integer(const char *name, PyObject *object, const char *what, bool signed_ok, Py_ssize_t *value) {
    if (!PyIndex_Check(object))
        return REFUSE(TypeError, "%s: a %s must be an integer, not %R", name, what, Py_TYPE(object));
    *value = PyNumber_AsSsize_t(object, NULL);
    if (*value == -1 && PyErr_Occurred())
        return false;
    return signed_ok || *value >= 0 || REFUSE(ValueError, "%s has the negative %s %zd", name, what, *value);
}

static bool count_items(const struct buffer *buffer, const struct datatype *type, size_t bytes, size_t *count) {
    *count = 0;
    if (bytes == 0)
        return true;
    if (type->extent <= 0 || bytes % (size_t)type->extent)
        return REFUSE(ValueError, "%s has %zu bytes, which is no whole number of items of extent %zd; give a count",
                      buffer->name, bytes, type->extent);
    *count = bytes / (size_t)type->extent;
    return true;
}

/* `offset` is in bytes, of a buffer with `bytes` of them. Like mpi4py, a wrapped communicator trusts the counts. */
static bool place(const struct buffer *buffer, struct items *items, const struct datatype *type, __int128 count,
                  __int128 offset, size_t bytes) {
    *items = (struct items){address_of(buffer) + (uintptr_t)offset, (size_t)count, type};
    if (count == 0 || type->size == 0)
        return true;
    if (count > PTRDIFF_MAX || count * (__int128)type->size > MOST_BYTES)
        return REFUSE(ValueError, "%s: the count is beyond the array", buffer->name);
    __int128 reach = (count - 1) * type->extent;
    __int128 low = offset + type->low + (reach < 0 ? reach : 0), high = offset + type->high + (reach > 0 ? reach : 0);
    if (!buffer->array)
        return low >= 4096 || REFUSE(ValueError, "%s has no memory, but a count of %zu", buffer->name, items->count);
    if (buffer->flags & BUFFER_STRICT || (low >= 0 && high <= (__int128)bytes))
        return true;
    return REFUSE(ValueError,
                  "%s is too small: the count and displacement reach bytes %lld to %lld, beyond the array of %zu bytes",
                  buffer->name, (long long)low, (long long)high, bytes);
}

static bool divides(const struct buffer *buffer, size_t count, size_t blocks) {
    return blocks == 1 || count % blocks == 0 ||
           REFUSE(ValueError, "%s has %zu elements, which don't divide into %zu equal blocks, one for each rank",
                  buffer->name, count, blocks);
}

static bool read_whole(struct buffer *buffer, const struct spec *spec, const struct datatype *type, size_t bytes,
                       size_t blocks) {
    Py_ssize_t skipped = 0, count;
    size_t total;
    if (spec->offsets && !read_integer(buffer->name, spec->offsets, "displacement", false, &skipped))
        return false;
    __int128 offset = (__int128)skipped * type->extent;
    if (offset < 0 || offset > (__int128)bytes)
        return REFUSE(ValueError, "%s: the displacement %zd is beyond the array of %zu bytes", buffer->name, skipped,
                      bytes);
    if (spec->counts)
        return read_integer(buffer->name, spec->counts, "count", false, &count) &&
               place(buffer, &buffer->whole, type, (__int128)count * (__int128)blocks, offset, bytes);
    return count_items(buffer, type, bytes - (size_t)offset, &total) && divides(buffer, total, blocks) &&
           place(buffer, &buffer->whole, type, total, offset, bytes);
}

bool buffer_read_list(const char *name, PyObject *object, const char *what, bool signed_ok, Py_ssize_t *values,
                      int size) {
    bool is_array = PyArray_Check(object) && PyArray_NDIM((PyArrayObject *)object) == 1;
    PyObject *list = is_array                   ? PyArray_ToList((PyArrayObject *)object)
                     : PySequence_Check(object) ? PySequence_List(object)
                                                : NULL;
    if (!list)
        return !PyErr_Occurred() &&
               REFUSE(TypeError, "%s: the %ss must be a sequence, not %R", name, what, Py_TYPE(object));
    bool good = PyList_Size(list) == size ||
                REFUSE(ValueError, "%s has %zd %ss for %d ranks", name, PyList_Size(list), what, size);
    for (int k = 0; good && k < size; k++)
        good = read_integer(name, PyList_GetItem(list, k), what, signed_ok, &values[k]);
    Py_DECREF(list);
    return good;
}

static bool is_scalar(PyObject *object) {
    return PyArray_Check(object) ? PyArray_NDIM((PyArrayObject *)object) == 0 : PyIndex_Check(object);
}

/* Returns room for a count and a displacement per rank. */
static Py_ssize_t *make_parts(struct buffer *buffer, int size) {
    struct items *parts =
        PyMem_Malloc((size_t)size * (sizeof *parts + sizeof *buffer->regions + 2 * sizeof(Py_ssize_t)));
    if (!parts)
        return (Py_ssize_t *)PyErr_NoMemory();
    buffer->parts = parts;
    buffer->part_count = size;
    buffer->regions = (struct region *)(parts + size);
    return (Py_ssize_t *)(buffer->regions + size);
}

bool buffer_narrow(struct buffer *buffer, const struct items *kept, int blocks) {
    uintptr_t stride = buffer->whole.count / (size_t)blocks * (uintptr_t)buffer->whole.type->extent;
    if (!make_parts(buffer, blocks))
        return false;
    for (int k = 0; k < blocks; k++)
        buffer->parts[k] = (struct items){kept->address + (size_t)k * stride, kept->count, kept->type};
    return true;
}

static bool read_v(struct buffer *buffer, const struct spec *spec, const struct datatype *type, size_t bytes,
                   int size) {
    Py_ssize_t *counts = make_parts(buffer, size), count = 0, step = 0;
    size_t total = 0;
    if (!counts)
        return false;
    Py_ssize_t *offsets = counts + size;
    bool lists_counts = spec->counts && !is_scalar(spec->counts),
         lists_offsets = spec->offsets && !is_scalar(spec->offsets);
    if (lists_counts   ? !buffer_read_list(buffer->name, spec->counts, "count", false, counts, size)
        : spec->counts ? !read_integer(buffer->name, spec->counts, "count", false, &count)
                       : !count_items(buffer, type, bytes, &total))
        return false;
    if (lists_offsets ? !buffer_read_list(buffer->name, spec->offsets, "displacement", true, offsets, size)
                      : spec->offsets && !read_integer(buffer->name, spec->offsets, "displacement", true, &step))
        return false;
    __int128 next = 0;
    for (int k = 0; k < size; k++) {
        if (!lists_counts)
            counts[k] = spec->counts ? count : (Py_ssize_t)(total / (size_t)size + (total % (size_t)size > (size_t)k));
        if (!place(buffer, &buffer->parts[k], type, counts[k], (lists_offsets ? offsets[k] : next) * type->extent,
                   bytes))
            return false;
        next += spec->offsets ? step : counts[k];
    }
    return true;
}

static bool read_w(struct buffer *buffer, const struct spec *spec, size_t bytes, int size) {
    Py_ssize_t *counts = make_parts(buffer, size);
    bool listed = spec->counts || spec->offsets;
    if (!counts)
        return false;
    Py_ssize_t *offsets = counts + size;
    if (!spec->types || !PySequence_Check(spec->types) || (listed && !(spec->counts && spec->offsets)))
        return REFUSE(TypeError, "%s must be [buffer, datatypes] or [buffer, (counts, displacements), datatypes]",
                      buffer->name);
    if (listed && !(buffer_read_list(buffer->name, spec->counts, "count", false, counts, size) &&
                    buffer_read_list(buffer->name, spec->offsets, "displacement", true, offsets, size)))
        return false;
    PyObject *types = PySequence_Tuple(spec->types);
    bool good = types && (PyTuple_Size(types) == size || REFUSE(ValueError, "%s has %zd datatypes for %d ranks",
                                                                buffer->name, PyTuple_Size(types), size));
    for (int k = 0; good && k < size; k++) {
        const struct datatype *type = datatype_of(PyTuple_GetItem(types, k), buffer->name);
        good = type && place(buffer, &buffer->parts[k], type, listed ? counts[k] : 1, listed ? offsets[k] : 0, bytes);
    }
    Py_XDECREF(types);
    return good;
}

static enum outcome read_spec(struct buffer *buffer, PyObject *object, char form, size_t blocks) {
    struct spec spec;
    size_t bytes;
    enum outcome outcome = split(&spec, object, buffer->name, form)
                               ? open_memory(buffer, spec.memory, !spec.types, !spec.tuple, &bytes)
                               : OUTCOME_ERROR;
    if (outcome == OUTCOME_OK && form == 'w') {
        outcome = read_w(buffer, &spec, bytes, (int)blocks);
    } else if (outcome == OUTCOME_OK) {
        const struct datatype *type = spec.types ? datatype_of(spec.types, buffer->name) : &buffer->own;
        outcome = type && (form ? read_v(buffer, &spec, type, bytes, (int)blocks)
                                : read_whole(buffer, &spec, type, bytes, blocks));
    }
    Py_XDECREF(spec.tuple);
    Py_XDECREF(spec.pair);
    return outcome;
}

enum outcome buffer_read(struct buffer *buffer, PyObject *spec, size_t blocks) {
    size_t bytes, count = 1;
    buffer->part_count = 1;
    if (!PyArray_CheckExact(spec))
        return read_spec(buffer, spec, 0, blocks);
    if (open_memory(buffer, spec, true, true, &bytes) != OUTCOME_OK)
        return OUTCOME_ERROR;
    for (int k = 0; k < PyArray_NDIM(buffer->array); k++)
        count *= (size_t)PyArray_DIM(buffer->array, k);
    buffer->whole = (struct items){address_of(buffer), count, &buffer->own};
    return divides(buffer, count, blocks);
}

enum outcome buffer_read_v(struct buffer *buffer, PyObject *spec, int size) {
    return read_spec(buffer, spec, 'v', (size_t)size);
}

enum outcome buffer_read_w(struct buffer *buffer, PyObject *spec, int size) {
    return read_spec(buffer, spec, 'w', (size_t)size);
}
