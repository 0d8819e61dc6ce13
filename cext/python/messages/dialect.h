/* The pickles that acoll writes for messages, and reads without pickle's help. They are of protocol 5, and never longer
 * than pickle's own: they have no frames, and memoize only what may be used again.
 *
 *   int, float, str, bytes, tuple   as pickle writes them
 *   list, dict                      MARK, the items, LIST or DICT
 *   complex                         its maker, two floats, TUPLE2, REDUCE
 *   NumPy scalar                    its maker, a dtype, bytes, TUPLE2, REDUCE
 *   array                           its maker, MARK, perhaps padding, a bytearray or if read-only bytes, a dtype,
 *                                   MARK, the shape, TUPLE, "C" or "F", TUPLE, REDUCE
 *   padding                         bytes, POP
 *
 * The makers are the functions that pickle would call. A maker or a dtype is a *phrase*: a fixed run of opcodes that is
 * spelled out and memoized at its first use. */
#pragma once
#include "python/objects/codec.h"

enum opcode {
    PICKLE_MARK = '(',
    PICKLE_EMPTY_TUPLE = ')',
    PICKLE_STOP = '.',
    PICKLE_POP = '0',
    PICKLE_BINBYTES = 'B',
    PICKLE_SHORT_BINBYTES = 'C',
    PICKLE_BINFLOAT = 'G',
    PICKLE_BININT = 'J',
    PICKLE_BININT1 = 'K',
    PICKLE_BININT2 = 'M',
    PICKLE_NONE = 'N',
    PICKLE_REDUCE = 'R',
    PICKLE_BINUNICODE = 'X',
    PICKLE_EMPTY_LIST = ']',
    PICKLE_GLOBAL = 'c',
    PICKLE_DICT = 'd',
    PICKLE_BINGET = 'h',
    PICKLE_LIST = 'l',
    PICKLE_TUPLE = 't',
    PICKLE_EMPTY_DICT = '}',
    PICKLE_PROTO = 0x80,
    PICKLE_TUPLE1 = 0x85,
    PICKLE_TUPLE2,
    PICKLE_TUPLE3,
    PICKLE_NEWTRUE,
    PICKLE_NEWFALSE,
    PICKLE_LONG1,
    PICKLE_SHORT_BINUNICODE = 0x8c,
    PICKLE_MEMOIZE = 0x94,
    PICKLE_BYTEARRAY8 = 0x96,
};

enum { PROTOCOL = 5, MEMO_SIZE = 255 };

/* Those below PHRASE_ARRAY are dtypes, by NumPy's numbers. */
enum phrase { PHRASE_ARRAY = NPY_HALF + 1, PHRASE_SCALAR, PHRASE_COMPLEX, PHRASES };

struct spelling {
    uint8_t bytes;
    char text[47];
};

/* Of no bytes if there is no such phrase, or it is NumPy's and the program hasn't imported that. */
const struct spelling *spelling_of(int phrase);

/* A message up to this long is received on the stack. */
enum { SHORT_MESSAGE = 4 << 10, ARRAY_ALIGNMENT = 16 };

/* Whether an array may stay where its message was received, for which the sender aligns it. A smaller one is copied,
 * since it would keep the whole message alive. */
static inline bool fills_message(size_t array_bytes, size_t message_bytes) {
    return array_bytes > SHORT_MESSAGE && array_bytes > message_bytes / 2;
}
