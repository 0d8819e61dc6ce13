#include "python/messages/dump.h"

#include <endian.h>

#include "python/objects/pickler.h"
#include "python/objects/reader.h"

/* Below this, a copy is faster than the library's way with a datatype. */
enum { IN_PLACE_BYTES = 256 << 10 };

/* No object grows by more on the way from its encoding, with the phrases that it needs and its padding. */
enum { MOST_GROWTH = 128 };

enum { NOT_MEMOIZED = MEMO_SIZE };

struct writer {
    struct reader source;
    struct pickle *pickle;
    char *run, *at; /* the start of the current run of the text, and its end so far */

    size_t in_place_from;
    int memo_count, kept_count;
    uint8_t phrases[PHRASES], kept[MOST_OBJECTS]; /* where they are in the memo */
};

static inline void put(struct writer *writer, const void *start, size_t bytes) {
    memcpy(writer->at, start, bytes);
    writer->at += bytes;
}

static inline void put_byte(struct writer *writer, int value) { *writer->at++ = (char)value; }

/* It writes all 8 bytes, for which MOST_GROWTH leaves room. */
static inline void put_number(struct writer *writer, int opcode, uint64_t value, size_t bytes) {
    put_byte(writer, opcode);
    memcpy(writer->at, &(uint64_t){htole64(value)}, 8);
    writer->at += bytes;
}

static void add_run(struct writer *writer, const char *start, size_t bytes) {
    struct pickle *pickle = writer->pickle;
    pickle->bytes += pickle->lengths[pickle->runs] = (int)bytes;
    pickle->places[pickle->runs++] = (intptr_t)start - (intptr_t)pickle->start;
}

static void end_run(struct writer *writer) {
    add_run(writer, writer->run, (size_t)(writer->at - writer->run));
    writer->run = writer->at;
}

static void put_data(struct writer *writer, const char *start, size_t bytes) {
    if (bytes < writer->in_place_from)
        return put(writer, start, bytes);
    end_run(writer);
    add_run(writer, start, bytes);
}

static uint8_t memoize(struct writer *writer) {
    put_byte(writer, PICKLE_MEMOIZE);
    return (uint8_t)writer->memo_count++;
}

static void put_phrase(struct writer *writer, int phrase) {
    if (writer->phrases[phrase] != NOT_MEMOIZED)
        return put_number(writer, PICKLE_BINGET, writer->phrases[phrase], 1);
    const struct spelling *spelling = spelling_of(phrase);
    put(writer, spelling->text, spelling->bytes);
    writer->phrases[phrase] = memoize(writer);
}

static inline void put_int(struct writer *writer, int64_t value) {
    if (value == (uint8_t)value)
        return put_number(writer, PICKLE_BININT1, (uint64_t)value, 1);
    if (value == (uint16_t)value)
        return put_number(writer, PICKLE_BININT2, (uint64_t)value, 2);
    if (value == (int32_t)value)
        return put_number(writer, PICKLE_BININT, (uint64_t)value, 4);
    int bytes = 8 - __builtin_clrsbll(value) / 8;
    put_byte(writer, PICKLE_LONG1);
    put_number(writer, bytes, (uint64_t)value, (size_t)bytes);
}

/* The source is this process's own encoding, so nothing is missing from it. */
static inline uint64_t next_word(struct writer *writer) {
    uint64_t word = 0;
    get(&writer->source, &word, 8);
    return word;
}

static inline int next_byte(struct writer *writer) { return (uint8_t)*writer->source.at++; }

static inline void put_float(struct writer *writer) {
    put_number(writer, PICKLE_BINFLOAT, __builtin_bswap64(next_word(writer)), 8);
}

static void put_text(struct writer *writer, bool is_str, const char *start, size_t bytes) {
    if (bytes <= UINT8_MAX)
        put_number(writer, is_str ? PICKLE_SHORT_BINUNICODE : PICKLE_SHORT_BINBYTES, bytes, 1);
    else
        put_number(writer, is_str ? PICKLE_BINUNICODE : PICKLE_BINBYTES, bytes, 4);
    put_data(writer, start, bytes);
}

static void put_next_text(struct writer *writer, int tag) {
    uint32_t bytes = 0;
    if (tag & TAG_IN_PART) {
        const struct part *part = writer->source.part++;
        return put_text(writer, false, part->start, part->entry.bytes);
    }
    get(&writer->source, &bytes, 4);
    put_text(writer, tag == TAG_STR, take(&writer->source, bytes), bytes);
}

/* Ends the call of a maker. */
static void put_call(struct writer *writer, int tuple) {
    put_byte(writer, tuple);
    put_byte(writer, PICKLE_REDUCE);
}

static void put_complex(struct writer *writer) {
    put_phrase(writer, PHRASE_COMPLEX);
    put_float(writer);
    put_float(writer);
    put_call(writer, PICKLE_TUPLE2);
}

static void put_scalar(struct writer *writer, const struct numbers *scalar) {
    put_phrase(writer, PHRASE_SCALAR);
    put_phrase(writer, scalar->form.type);
    put_text(writer, false, scalar->start, scalar->bytes);
    put_call(writer, PICKLE_TUPLE2);
}

/* Aligns what follows it after `gap` more bytes. */
static void put_padding(struct writer *writer, size_t gap) {
    static const char zeros[ARRAY_ALIGNMENT];
    size_t unpadded = (size_t)(writer->pickle->bytes + (writer->at - writer->run)) + 3 + gap;
    put_text(writer, false, zeros, -unpadded % ARRAY_ALIGNMENT);
    put_byte(writer, PICKLE_POP);
}

static void put_array(struct writer *writer, const struct numbers *array) {
    put_phrase(writer, PHRASE_ARRAY);
    put_byte(writer, PICKLE_MARK);
    if (array->bytes > SHORT_MESSAGE && fills_message(array->bytes, message_bytes(&writer->pickle->encoded)))
        put_padding(writer, array->form.read_only ? 5 : 9);
    if (array->form.read_only) {
        put_text(writer, false, array->start, array->bytes);
    } else {
        put_number(writer, PICKLE_BYTEARRAY8, array->bytes, 8);
        put_data(writer, array->start, array->bytes);
    }
    put_phrase(writer, array->form.type);
    put_byte(writer, PICKLE_MARK);
    for (int k = 0; k < array->form.dimensions; k++)
        put_int(writer, array->shape[k]);
    put_byte(writer, PICKLE_TUPLE);
    put_text(writer, true, array->form.fortran ? "F" : "C", 1);
    put_call(writer, PICKLE_TUPLE);
}

static void put_numpy(struct writer *writer, int tag) {
    struct numbers numbers;
    if (get_numbers(&writer->source, tag, &numbers))
        (numbers.is_scalar ? put_scalar : put_array)(writer, &numbers);
}

static inline void put_object(struct writer *writer);

static void put_items(struct writer *writer, int empty, int closing) {
    int length = next_byte(writer);
    bool counted = closing == PICKLE_TUPLE && length <= 3;
    if (length && !counted)
        put_byte(writer, PICKLE_MARK);
    for (int k = 0; k < length; k++)
        put_object(writer);
    put_byte(writer, !length ? empty : counted ? PICKLE_TUPLE1 + length - 1 : closing);
}

/* Pickle spends one byte on an empty tuple, however often it comes. So that alone is not memoized. */
static void put_again(struct writer *writer) {
    int index = writer->kept[next_byte(writer)];
    if (index == NOT_MEMOIZED)
        put_byte(writer, PICKLE_EMPTY_TUPLE);
    else
        put_number(writer, PICKLE_BINGET, (uint64_t)index, 1);
}

static inline void put_tagged(struct writer *writer, int tag) {
    switch (tag & ~TAG_IN_PART) {
    case TAG_NONE:
        return put_byte(writer, PICKLE_NONE);
    case TAG_FALSE:
        return put_byte(writer, PICKLE_NEWFALSE);
    case TAG_TRUE:
        return put_byte(writer, PICKLE_NEWTRUE);
    case TAG_INT:
        return put_int(writer, (int64_t)next_word(writer));
    case TAG_FLOAT:
        return put_float(writer);
    case TAG_COMPLEX:
        return put_complex(writer);
    case TAG_STR:
    case TAG_BYTES:
        return put_next_text(writer, tag);
    case TAG_TUPLE:
        return put_items(writer, PICKLE_EMPTY_TUPLE, PICKLE_TUPLE);
    case TAG_LIST:
        return put_items(writer, PICKLE_EMPTY_LIST, PICKLE_LIST);
    case TAG_DICT:
        return put_items(writer, PICKLE_EMPTY_DICT, PICKLE_DICT);
    case TAG_SCALAR:
    case TAG_ARRAY:
        return put_numpy(writer, tag);
    case TAG_AGAIN:
        return put_again(writer);
    }
}

static inline void put_object(struct writer *writer) {
    int tag = next_byte(writer);
    put_tagged(writer, tag & ~TAG_KEPT);
    if (tag & TAG_KEPT)
        writer->kept[writer->kept_count++] =
            writer->at[-1] == PICKLE_EMPTY_TUPLE && tag == (TAG_TUPLE | TAG_KEPT) ? NOT_MEMOIZED : memoize(writer);
}

/* Room for the text, or NULL. A pickle too long for MPI's plain counts is left to pickle. */
static PyObject *new_text(const struct message *encoded, size_t in_place_from) {
    size_t room = encoded->envelope.head_bytes + MOST_GROWTH * (size_t)encode_latest_count(), whole = room;
    for (size_t k = 0; k < encoded->envelope.part_count; k++) {
        size_t bytes = encoded->parts[k].entry.bytes;
        room += bytes < in_place_from ? bytes : 0;
        whole += bytes;
    }
    return whole <= INT_MAX ? PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)room) : NULL;
}

static bool translate(struct pickle *pickle, bool snapshot) {
    size_t in_place_from = snapshot ? SIZE_MAX : IN_PLACE_BYTES;
    if (!(pickle->text = new_text(&pickle->encoded, in_place_from)))
        return false;
    char *start = pickle->start = PyByteArray_AsString(pickle->text);
    struct writer writer = {reader_of(&pickle->encoded, NULL), pickle, start, start, .in_place_from = in_place_from};
    memset(writer.phrases, NOT_MEMOIZED, sizeof writer.phrases);
    put_number(&writer, PICKLE_PROTO, PROTOCOL, 1);
    put_object(&writer);
    put_byte(&writer, PICKLE_STOP);
    end_run(&writer);
    if (snapshot && !PyByteArray_Resize(pickle->text, pickle->bytes)) /* a program may keep very many */
        pickle->start = PyByteArray_AsString(pickle->text);
    return writer.memo_count <= MEMO_SIZE && !(snapshot && PyErr_Occurred());
}

/* A container that is refused late has cost a good part of what pickle will, and a program tends to send many like it.
 * So the next ones of its type and length go straight to pickle. */
static bool encode_unless_in_vain(PyObject *object, struct message *encoded, struct workspace *workspace) {
    enum { LATE_OBJECTS = 8, SKIPPED = 63 };
    static struct {
        PyTypeObject *type;
        Py_ssize_t length;
        int skips;
    } refused;
    if (refused.skips && Py_IS_TYPE(object, refused.type) && PyObject_Size(object) == refused.length) {
        refused.skips--;
        return false;
    }
    if (encode(object, encoded, workspace))
        return true;
    if (encode_latest_count() >= LATE_OBJECTS) {
        refused.type = Py_TYPE(object);
        refused.length = PyObject_Size(object);
        refused.skips = SKIPPED;
    }
    return false;
}

bool pickle_dump(PyObject *object, bool snapshot, struct pickle *pickle) {
    struct workspace workspace;
    workspace_start(&workspace);
    pickle->text = NULL;
    pickle->encoded = (struct message){0};
    pickle->bytes = pickle->runs = 0;
    bool done = encode_unless_in_vain(object, &pickle->encoded, &workspace) && translate(pickle, snapshot);
    workspace_end(&workspace);
    if (done)
        return true;
    PyErr_Clear();
    pickle_clear(pickle);
    pickle->runs = 0;
    if (!(pickle->text = pickler_dumps(object)))
        return false;
    pickle->start = PyBytes_AsString(pickle->text);
    pickle->bytes = Py_SIZE(pickle->text);
    return true;
}
