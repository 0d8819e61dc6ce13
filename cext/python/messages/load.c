#include "python/messages/load.h"

#include <endian.h>

#include "python/objects/reader.h"

/* Pickle's own streams start with a frame, which ends the attempt at once, or else with a text this long. */
enum { UNFRAMED_BYTES = 64 << 10 };

enum { STACK_SIZE = MOST_OBJECTS + 1, NO_PHRASE = -1 };

struct machine {
    struct reader source;
    size_t message_bytes;
    PyObject *owner;
    int height, floor; /* of the stack, and of its last mark */
    int mark_count, memo_count;
    int floors[MOST_DEPTH]; /* under each mark */
    PyObject *stack[STACK_SIZE];
    struct memo {
        PyObject *object; /* NULL for a phrase */
        int phrase;
    } memo[MEMO_SIZE];
};

/* Skips the next byte if it is this one. */
static inline bool skip(struct reader *source, int byte) {
    return source->at < source->end && (uint8_t)*source->at == byte && source->at++;
}

static inline bool get_unsigned(struct reader *source, size_t bytes, uint64_t *value) {
    uint64_t little = 0;
    bool found = get(source, &little, bytes);
    *value = le64toh(little);
    return found;
}

static inline bool get_signed(struct reader *source, size_t bytes, uint64_t *value) {
    if (bytes < 1 || bytes > 8 || !get_unsigned(source, bytes, value))
        return false;
    *value = (uint64_t)((int64_t)(*value << (64 - 8 * bytes)) >> (64 - 8 * bytes));
    return true;
}

static inline bool get_int(struct reader *source, uint64_t *value) {
    if (skip(source, PICKLE_BININT1))
        return get_unsigned(source, 1, value);
    if (skip(source, PICKLE_BININT2))
        return get_unsigned(source, 2, value);
    if (skip(source, PICKLE_BININT))
        return get_signed(source, 4, value);
    return skip(source, PICKLE_LONG1) && get_unsigned(source, 1, value) && get_signed(source, *value, value);
}

static inline bool get_float(struct reader *source, double *value) {
    uint64_t bits;
    return skip(source, PICKLE_BINFLOAT) && get(source, &bits, 8) && memcpy(value, &(uint64_t){be64toh(bits)}, 8);
}

/* The data that follows a length of `width` bytes. */
static inline char *get_counted(struct reader *source, size_t width, size_t *bytes) {
    return get_unsigned(source, width, bytes) ? take(source, *bytes) : NULL;
}

static inline char *get_text(struct reader *source, bool is_str, size_t *bytes) {
    if (skip(source, is_str ? PICKLE_SHORT_BINUNICODE : PICKLE_SHORT_BINBYTES))
        return get_counted(source, 1, bytes);
    return skip(source, is_str ? PICKLE_BINUNICODE : PICKLE_BINBYTES) ? get_counted(source, 4, bytes) : NULL;
}

static bool memoize(struct machine *machine, PyObject *object, int phrase) {
    if (machine->memo_count == MEMO_SIZE)
        return false;
    machine->memo[machine->memo_count++] = (struct memo){Py_XNewRef(object), phrase};
    return true;
}

static bool skip_spelling(struct reader *source, const struct spelling *spelling) {
    return spelling->bytes && spelling->bytes <= source->end - source->at &&
           !memcmp(source->at, spelling->text, spelling->bytes) && take(source, spelling->bytes);
}

/* The entry that a BINGET names, or a new one for a phrase from `first` on that is spelled out. */
static const struct memo *get_memo(struct machine *machine, int first) {
    struct reader *source = &machine->source;
    uint8_t index;
    if (skip(source, PICKLE_BINGET))
        return get(source, &index, 1) && index < machine->memo_count ? &machine->memo[index] : NULL;
    for (int phrase = first; phrase < PHRASES; phrase++)
        if (skip_spelling(source, spelling_of(phrase)))
            return skip(source, PICKLE_MEMOIZE) && memoize(machine, NULL, phrase)
                       ? &machine->memo[machine->memo_count - 1]
                       : NULL;
    return NULL;
}

static bool get_dtype(struct machine *machine, struct numbers *numbers) {
    const struct memo *memo = get_memo(machine, 0);
    if (!memo || memo->object || memo->phrase >= PHRASE_ARRAY)
        return false;
    numbers->form.type = (uint8_t)memo->phrase;
    return true;
}

/* Whether the data is as long as the type and the shape say. */
static bool is_whole(const struct numbers *numbers) {
    size_t bytes = (size_t)PyDataType_ELSIZE(numpy_number(numbers->form.type));
    for (int k = 0; k < numbers->form.dimensions; k++)
        if (numbers->shape[k] < 0 || __builtin_mul_overflow(bytes, numbers->shape[k], &bytes))
            return false;
    return bytes == numbers->bytes;
}

static bool skip_call(struct reader *source, int tuple) { return skip(source, tuple) && skip(source, PICKLE_REDUCE); }

static PyObject *get_complex(struct reader *source) {
    double real, imaginary;
    bool found = get_float(source, &real) && get_float(source, &imaginary) && skip_call(source, PICKLE_TUPLE2);
    return found ? PyComplex_FromDoubles(real, imaginary) : NULL;
}

static PyObject *get_scalar(struct machine *machine) {
    struct numbers scalar;
    scalar.form = (struct numpy_form){0};
    scalar.is_scalar = true;
    bool found = get_dtype(machine, &scalar) && (scalar.start = get_text(&machine->source, false, &scalar.bytes)) &&
                 skip_call(&machine->source, PICKLE_TUPLE2) && is_whole(&scalar);
    return found ? numbers_make(&scalar) : NULL;
}

static bool get_data(struct reader *source, struct numbers *array) {
    array->form.read_only = !skip(source, PICKLE_BYTEARRAY8);
    array->start =
        array->form.read_only ? get_text(source, false, &array->bytes) : get_counted(source, 8, &array->bytes);
    return array->start;
}

static bool get_shape_and_order(struct reader *source, struct numbers *array) {
    if (!skip(source, PICKLE_MARK))
        return false;
    for (uint64_t length; !skip(source, PICKLE_TUPLE); array->shape[array->form.dimensions++] = (npy_intp)length)
        if (array->form.dimensions == MOST_DIMENSIONS || !get_int(source, &length))
            return false;
    if (!skip(source, PICKLE_SHORT_BINUNICODE) || !skip(source, 1))
        return false;
    array->form.fortran = skip(source, 'F');
    return array->form.fortran || skip(source, 'C');
}

static PyObject *get_array(struct machine *machine) {
    struct reader *source = &machine->source;
    struct numbers array;
    array.form = (struct numpy_form){0};
    array.is_scalar = false;
    bool found = skip(source, PICKLE_MARK) && get_data(source, &array) &&
                 (!skip(source, PICKLE_POP) || get_data(source, &array)) && get_dtype(machine, &array) &&
                 get_shape_and_order(source, &array) && skip_call(source, PICKLE_TUPLE) && is_whole(&array);
    if (!found)
        return NULL;
    bool stays = machine->owner && fills_message(array.bytes, machine->message_bytes) &&
                 (uintptr_t)array.start % ARRAY_ALIGNMENT == 0;
    return stays ? numbers_view(&array, machine->owner) : numbers_make(&array);
}

/* An earlier object, or the call of a maker. */
static PyObject *get_named(struct machine *machine) {
    const struct memo *memo = get_memo(machine, PHRASE_ARRAY);
    switch (memo ? memo->phrase : PHRASES) {
    case NO_PHRASE:
        return Py_NewRef(memo->object);
    case PHRASE_ARRAY:
        return get_array(machine);
    case PHRASE_SCALAR:
        return get_scalar(machine);
    case PHRASE_COMPLEX:
        return get_complex(&machine->source);
    }
    return NULL;
}

static PyObject *get_string(struct reader *source, bool is_str) {
    size_t bytes;
    const char *start = get_text(source, is_str, &bytes);
    if (!start || bytes >= UNFRAMED_BYTES)
        return NULL;
    return (is_str ? PyUnicode_FromStringAndSize : new_bytes)(start, (Py_ssize_t)bytes);
}

/* These two take their items off the stack. */
static PyObject *pop_sequence(struct machine *machine, bool is_list, int length) {
    PyObject *items = length <= machine->height - machine->floor ? (is_list ? PyList_New : PyTuple_New)(length) : NULL;
    while (items && length--)
        (is_list ? PyList_SetItem : PyTuple_SetItem)(items, length, machine->stack[--machine->height]);
    return items;
}

static PyObject *pop_dict(struct machine *machine, int length) {
    PyObject *dict = length % 2 ? NULL : PyDict_New();
    for (int k = machine->height - length; dict && k < machine->height; k += 2)
        if (PyDict_SetItem(dict, machine->stack[k], machine->stack[k + 1]))
            Py_CLEAR(dict);
    while (length--)
        Py_DECREF(machine->stack[--machine->height]);
    return dict;
}

static PyObject *pop_marked(struct machine *machine, int opcode) {
    int length = machine->height - machine->floor;
    if (!machine->mark_count)
        return NULL;
    machine->floor = machine->floors[--machine->mark_count];
    return opcode == PICKLE_DICT ? pop_dict(machine, length) : pop_sequence(machine, opcode == PICKLE_LIST, length);
}

/* For an opcode without an argument. */
static inline PyObject *make(struct machine *machine, int opcode) {
    switch (opcode) {
    case PICKLE_NONE:
        Py_RETURN_NONE;
    case PICKLE_NEWFALSE:
        Py_RETURN_FALSE;
    case PICKLE_NEWTRUE:
        Py_RETURN_TRUE;
    case PICKLE_EMPTY_TUPLE:
        return PyTuple_New(0);
    case PICKLE_EMPTY_LIST:
        return PyList_New(0);
    case PICKLE_EMPTY_DICT:
        return PyDict_New();
    case PICKLE_TUPLE1 ... PICKLE_TUPLE3:
        return pop_sequence(machine, false, opcode - PICKLE_TUPLE1 + 1);
    case PICKLE_TUPLE:
    case PICKLE_LIST:
    case PICKLE_DICT:
        return pop_marked(machine, opcode);
    }
    return NULL;
}

static inline PyObject *get_object(struct machine *machine, int opcode) {
    struct reader *source = &machine->source;
    uint64_t integer;
    double real;
    switch (opcode) {
    case PICKLE_BININT1:
    case PICKLE_BININT2:
    case PICKLE_BININT:
    case PICKLE_LONG1:
        return get_int(source, &integer) ? PyLong_FromLongLong((long long)integer) : NULL;
    case PICKLE_BINFLOAT:
        return get_float(source, &real) ? PyFloat_FromDouble(real) : NULL;
    case PICKLE_SHORT_BINUNICODE:
    case PICKLE_BINUNICODE:
        return get_string(source, true);
    case PICKLE_SHORT_BINBYTES:
    case PICKLE_BINBYTES:
        return get_string(source, false);
    case PICKLE_GLOBAL:
    case PICKLE_BINGET:
        return get_named(machine);
    }
    source->at++;
    return make(machine, opcode);
}

static bool mark(struct machine *machine) {
    if (machine->mark_count == MOST_DEPTH)
        return false;
    machine->floors[machine->mark_count++] = machine->floor;
    machine->floor = machine->height;
    return true;
}

static inline bool step(struct machine *machine) {
    struct reader *source = &machine->source;
    if (skip(source, PICKLE_MARK))
        return mark(machine);
    if (skip(source, PICKLE_MEMOIZE))
        return machine->height > machine->floor && memoize(machine, machine->stack[machine->height - 1], NO_PHRASE);
    PyObject *object = machine->height < STACK_SIZE ? get_object(machine, (uint8_t)*source->at) : NULL;
    if (object)
        machine->stack[machine->height++] = object;
    return object;
}

static bool run(struct machine *machine) {
    struct reader *source = &machine->source;
    bool well = skip(source, PICKLE_PROTO) && skip(source, PROTOCOL);
    while (well && source->end - source->at > 1)
        well = step(machine);
    return well && skip(source, PICKLE_STOP) && machine->height == 1 && !machine->mark_count;
}

PyObject *pickle_load(char *start, size_t bytes, PyObject *owner) {
    struct machine machine; /* not cleared, for its size */
    machine.source = (struct reader){.at = start, .end = start + bytes};
    machine.message_bytes = bytes;
    machine.owner = owner;
    machine.height = machine.floor = machine.mark_count = machine.memo_count = 0;
    PyObject *object = run(&machine) ? machine.stack[--machine.height] : NULL;
    if (!object)
        PyErr_Clear();
    while (machine.height)
        Py_DECREF(machine.stack[--machine.height]);
    while (machine.memo_count)
        Py_XDECREF(machine.memo[--machine.memo_count].object);
    return object;
}
