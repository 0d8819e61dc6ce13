/* The grammar of buffer arguments. */
#include "python/buffers/buffer_open.h"

#include "base/hot.h"
#include "python/state/hooks.h"

#define MOST_BYTES ((__int128)1 << 48)

/* The items of a list or tuple; NULL where absent or None. They are borrowed from `tuple` and `pair`. */
struct spec {
    PyObject *memory, *counts, *offsets, *types;
    PyObject *tuple, *pair;
};

static bool is_sequence(PyObject *object) { return PyList_Check(object) || PyTuple_Check(object); }

static inline PyObject *memory_of(PyObject *spec) {
    bool listed = spec && (PyList_CheckExact(spec) || PyTuple_CheckExact(spec)) && Py_SIZE(spec) > 1;
    return listed ? (PyList_CheckExact(spec) ? PyList_GetItem : PyTuple_GetItem)(spec, 0) : spec;
}

bool buffer_may_be_on_device(PyObject *spec) {
    PyObject *memory = memory_of(spec);
    return memory && memory != Py_None && memory != py.in_place && !PyBytes_Check(memory) &&
           !PyByteArray_Check(memory) && !PyMemoryView_Check(memory) && !PyArray_Check(memory);
}

/* As the pairs of MINLOC and MAXLOC come. */
static bool has_typed_records(PyObject *spec, PyArrayObject *array) {
    return spec != (PyObject *)array && PyArray_TYPE(array) == NPY_VOID && !PyDataType_REFCHK(PyArray_DESCR(array)) &&
           Py_IS_TYPE((PyList_CheckExact(spec) ? PyList_GetItem : PyTuple_GetItem)(spec, Py_SIZE(spec) - 1),
                      py.datatype_type);
}

HOT bool buffer_is_plain(PyObject *spec) {
    PyArrayObject *array = (PyArrayObject *)memory_of(spec);
    if (!array || !PyArray_CheckExact(array))
        return !spec || spec == Py_None || spec == py.in_place;
    return PyArray_IS_C_CONTIGUOUS(array) &&
           (array_has_numbers(array, view_element(PyArray_DESCR(array))) || has_typed_records(spec, array));
}

bool buffer_has_halves(PyObject *spec) {
    PyObject *memory = memory_of(spec);
    return memory && PyArray_CheckExact(memory) && PyArray_TYPE((PyArrayObject *)memory) == NPY_HALF;
}

bool buffer_lists_in_place(PyObject *spec) {
    if (PyList_Check(spec))
        return PyList_Size(spec) > 1 && PyList_GetItem(spec, 0) == py.in_place;
    return PyTuple_Check(spec) && PyTuple_Size(spec) > 1 && PyTuple_GetItem(spec, 0) == py.in_place;
}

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

static bool read_integer(const char *name, PyObject *object, const char *what, bool signed_ok, Py_ssize_t *value) {
    if (!PyLong_CheckExact(object) && !PyIndex_Check(object))
        return REFUSE(TypeError, "%s: a %s must be an integer, not %R", name, what, Py_TYPE(object));
    *value = PyNumber_AsSsize_t(object, NULL);
    if (*value == -1 && PyErr_Occurred())
        return false;
    return signed_ok || *value >= 0 || REFUSE(ValueError, "%s has the negative %s %zd", name, what, *value);
}

/* Of an MPI.Datatype, or of a type code such as "d". NULL after an exception. */
static const struct datatype *read_type(PyObject *object, const char *name) {
    PyObject *named = PyUnicode_Check(object) ? call_back("datatype_named", "(Os)", object, name) : Py_NewRef(object);
    if (!named)
        return NULL;
    mpi_handle handle = PyObject_TypeCheck(named, py.datatype_type) ? mpi_read_handle(py.datatype_handle(named)) : 0;
    Py_DECREF(named);
    if (!handle)
        return (void *)PyErr_Format(PyExc_TypeError, "%s: the datatype must be an MPI.Datatype or a type code, not %R",
                                    name, Py_TYPE(object));
    const struct datatype *type = datatype_predefined(handle);
    if (type)
        return type;
    PyThreadState *thread = engine_enter(false);
    type = datatype_of(handle);
    engine_exit(thread);
    return type ? type : (raise_error(error_latest()), NULL);
}

static bool refuse_null(const struct buffer *buffer) {
    return REFUSE(ValueError, "%s: the datatype is MPI.DATATYPE_NULL; has it been freed?", buffer->name);
}

static bool count_items(const struct buffer *buffer, const struct datatype *type, size_t bytes, size_t *count) {
    *count = 0;
    if (bytes == 0)
        return true;
    if (type == &datatype_null)
        return refuse_null(buffer);
    if (type->extent <= 0 || (*count = quotient(bytes, (size_t)type->extent)) * (size_t)type->extent != bytes)
        return REFUSE(ValueError, "%s has %zu bytes, which is no whole number of items of extent %zd; give a count",
                      buffer->name, bytes, type->extent);
    return true;
}

/* `offset` is in bytes. */
static bool place(const struct buffer *buffer, struct items *items, const struct datatype *type, __int128 count,
                  __int128 offset) {
    *items = (struct items){buffer->base + (uintptr_t)offset, (size_t)count, type};
    if (count == 0 || type->size == 0)
        return count == 0 || type != &datatype_null || refuse_null(buffer);
    if (count > PTRDIFF_MAX || count * (__int128)type->size > MOST_BYTES)
        return REFUSE(ValueError, "%s: the count is beyond the array", buffer->name);
    __int128 reach = (count - 1) * type->extent;
    __int128 low = offset + type->low + (reach < 0 ? reach : 0), high = offset + type->high + (reach > 0 ? reach : 0);
    if (!buffer->array)
        return low >= 4096 || REFUSE(ValueError, "%s has no memory, but a count of %zu", buffer->name, items->count);
    if (low >= 0 && high <= (__int128)buffer->length)
        return true;
    return REFUSE(ValueError,
                  "%s is too small: the count and displacement reach bytes %lld to %lld, beyond the array of %zu bytes",
                  buffer->name, (long long)low, (long long)high, buffer->length);
}

static bool divides(const struct buffer *buffer, size_t count, size_t blocks) {
    return quotient(count, blocks) * blocks == count ||
           REFUSE(ValueError, "%s has %zu elements, which don't divide into %zu equal blocks, one for each rank",
                  buffer->name, count, blocks);
}

static bool read_whole(struct buffer *buffer, const struct spec *spec, const struct datatype *type, size_t blocks) {
    Py_ssize_t skipped = 0, count;
    size_t total, bytes = buffer->length;
    if (spec->offsets && !read_integer(buffer->name, spec->offsets, "displacement", false, &skipped))
        return false;
    __int128 offset = (__int128)skipped * type->extent;
    if (offset < 0 || offset > (__int128)bytes)
        return REFUSE(ValueError, "%s: the displacement %zd is beyond the array of %zu bytes", buffer->name, skipped,
                      bytes);
    if (spec->counts)
        return read_integer(buffer->name, spec->counts, "count", false, &count) &&
               place(buffer, &buffer->whole, type, (__int128)count * (__int128)blocks, offset);
    return count_items(buffer, type, bytes - (size_t)offset, &total) && divides(buffer, total, blocks) &&
           place(buffer, &buffer->whole, type, total, offset);
}

/* Item `k` of anything with a length, as mpi4py reads it. */
static inline PyObject *item_of(PyObject *object, int k) {
    if (PyList_CheckExact(object))
        return Py_XNewRef(PyList_GetItem(object, k));
    if (PyTuple_CheckExact(object))
        return Py_XNewRef(PyTuple_GetItem(object, k));
    PyObject *key = PyLong_FromLong(k), *item = key ? PyObject_GetItem(object, key) : NULL;
    Py_XDECREF(key);
    return item;
}

static bool has_one_per_rank(const char *name, PyObject *object, const char *what, int size) {
    Py_ssize_t length = PyObject_Size(object);
    if (length < 0)
        return PyErr_ExceptionMatches(PyExc_TypeError) &&
               REFUSE(TypeError, "%s: the %ss must be a sequence, not %R", name, what, Py_TYPE(object));
    return length == size || REFUSE(ValueError, "%s has %zd %ss for %d ranks", name, length, what, size);
}

/* False for an array that has to be read item by item, or refused. */
static bool copy_integers(PyArrayObject *array, bool signed_ok, Py_ssize_t *values, int size) {
    int element = view_element(PyArray_DESCR(array));
    if (PyArray_NDIM(array) != 1 || !PyArray_ISBEHAVED_RO(array) || (element != TYPE_INT32 && element != TYPE_INT64))
        return false;
    for (int k = 0; k < size; k++) {
        const void *item = PyArray_GETPTR1(array, k);
        values[k] = element == TYPE_INT32 ? *(const int32_t *)item : *(const int64_t *)item;
        if (values[k] < 0 && !signed_ok)
            return false;
    }
    return true;
}

bool buffer_read_list(const char *name, PyObject *object, const char *what, bool signed_ok, Py_ssize_t *values,
                      int size) {
    bool good = has_one_per_rank(name, object, what, size);
    if (good && PyArray_CheckExact(object) && copy_integers((PyArrayObject *)object, signed_ok, values, size))
        return true;
    for (int k = 0; good && k < size; k++) {
        PyObject *item = item_of(object, k);
        good = item && read_integer(name, item, what, signed_ok, &values[k]);
        Py_XDECREF(item);
    }
    return good;
}

/* Arrays and tensors of any shape claim to be integers. */
static bool is_scalar(PyObject *object) {
    if (!PyIndex_Check(object))
        return false;
    bool has_length = PySequence_Check(object) && PySequence_Size(object) >= 0;
    PyErr_Clear();
    return !has_length;
}

/* Returns room for a count and a displacement per rank. */
static Py_ssize_t *make_parts(struct buffer *buffer, int size) {
    struct items *parts = PyMem_Malloc((size_t)size * (sizeof *parts + 2 * sizeof(Py_ssize_t)));
    if (!parts)
        return (Py_ssize_t *)PyErr_NoMemory();
    buffer->parts = parts;
    buffer->part_count = size;
    return (Py_ssize_t *)(parts + size);
}

static bool read_v(struct buffer *buffer, const struct spec *spec, const struct datatype *type, int size) {
    Py_ssize_t *counts = make_parts(buffer, size), count = 0, step = 0;
    size_t total = 0;
    if (!counts)
        return false;
    Py_ssize_t *offsets = counts + size;
    bool lists_counts = spec->counts && !is_scalar(spec->counts),
         lists_offsets = spec->offsets && !is_scalar(spec->offsets);
    if (lists_counts   ? !buffer_read_list(buffer->name, spec->counts, "count", false, counts, size)
        : spec->counts ? !read_integer(buffer->name, spec->counts, "count", false, &count)
                       : !count_items(buffer, type, buffer->length, &total))
        return false;
    if (lists_offsets ? !buffer_read_list(buffer->name, spec->offsets, "displacement", true, offsets, size)
                      : spec->offsets && !read_integer(buffer->name, spec->offsets, "displacement", true, &step))
        return false;
    __int128 next = 0;
    for (int k = 0; k < size; k++) {
        if (!lists_counts)
            counts[k] = spec->counts ? count : (Py_ssize_t)(total / (size_t)size + (total % (size_t)size > (size_t)k));
        if (!place(buffer, &buffer->parts[k], type, counts[k], (lists_offsets ? offsets[k] : next) * type->extent))
            return false;
        next += spec->offsets ? step : counts[k];
    }
    return true;
}

static bool read_w(struct buffer *buffer, const struct spec *spec, int size) {
    Py_ssize_t *counts = make_parts(buffer, size);
    bool listed = spec->counts || spec->offsets;
    if (!counts)
        return false;
    Py_ssize_t *offsets = counts + size;
    if (!spec->types || (listed && !(spec->counts && spec->offsets)))
        return REFUSE(TypeError, "%s must be [buffer, datatypes] or [buffer, (counts, displacements), datatypes]",
                      buffer->name);
    if (listed && !(buffer_read_list(buffer->name, spec->counts, "count", false, counts, size) &&
                    buffer_read_list(buffer->name, spec->offsets, "displacement", true, offsets, size)))
        return false;
    bool good = has_one_per_rank(buffer->name, spec->types, "datatype", size);
    for (int k = 0; good && k < size; k++) {
        PyObject *item = item_of(spec->types, k);
        const struct datatype *type = item ? read_type(item, buffer->name) : NULL;
        Py_XDECREF(item);
        good = type && place(buffer, &buffer->parts[k], type, listed ? counts[k] : 1, listed ? offsets[k] : 0);
    }
    return good;
}

static enum reading read_spec(struct buffer *buffer, PyObject *object, char form, size_t blocks) {
    struct spec spec;
    enum reading reading = split(&spec, object, buffer->name, form)
                               ? buffer_open(buffer, spec.memory, !spec.types, !spec.tuple)
                               : READING_ERROR;
    if (reading == READING_OK && form == 'w') {
        reading = read_w(buffer, &spec, (int)blocks);
    } else if (reading == READING_OK) {
        const struct datatype *type = spec.types ? read_type(spec.types, buffer->name) : &buffer->own;
        buffer->given_type = spec.types;
        reading = type && (form ? read_v(buffer, &spec, type, (int)blocks) : read_whole(buffer, &spec, type, blocks));
    }
    Py_XDECREF(spec.tuple);
    Py_XDECREF(spec.pair);
    return reading;
}

HOT enum reading buffer_read(struct buffer *buffer, PyObject *spec, size_t blocks) {
    size_t count;
    buffer->part_count = 1;
    if (!PyArray_CheckExact(spec))
        return read_spec(buffer, spec, 0, blocks);
    buffer->bare = true;
    buffer->array = (PyArrayObject *)Py_NewRef(spec);
    if (!buffer_open_array(buffer, true, &count))
        return READING_ERROR;
    buffer->whole = (struct items){buffer->base, count, &buffer->own};
    return divides(buffer, count, blocks);
}

enum reading buffer_read_v(struct buffer *buffer, PyObject *spec, int size) {
    return read_spec(buffer, spec, 'v', (size_t)size);
}

enum reading buffer_read_w(struct buffer *buffer, PyObject *spec, int size) {
    return read_spec(buffer, spec, 'w', (size_t)size);
}

const struct datatype *buffer_datatype(const struct buffer *buffer) {
    static const struct datatype *by_code[128];
    if (buffer->whole.type != &buffer->own)
        return buffer->whole.type;
    int code = PyArray_DESCR(buffer->array)->type & 127;
    PyObject *name = by_code[code] || buffer->own.element == TYPE_OTHER ? NULL : PyUnicode_FromOrdinal(code);
    if (name && !(by_code[code] = read_type(name, buffer->name)))
        PyErr_Clear();
    Py_XDECREF(name);
    return by_code[code] && by_code[code]->size == buffer->own.size ? by_code[code] : NULL;
}
