#include "python/messages/dialect.h"

#include <stdio.h>

#define SPELL(spelling, ...)                                                                                           \
    ((spelling)->bytes = (uint8_t)snprintf((spelling)->text, sizeof(spelling)->text, __VA_ARGS__))

static void spell_dtype(struct spelling *spelling, PyArray_Descr *dtype) {
    char code[8];
    int bytes = snprintf(code, sizeof code, "%c%c%d", NPY_NATBYTE, dtype->kind, (int)PyDataType_ELSIZE(dtype));
    SPELL(spelling, "cnumpy\ndtype\n%c%c%s%c%c", PICKLE_SHORT_BINUNICODE, bytes, code, PICKLE_TUPLE1, PICKLE_REDUCE);
}

static void spell_numpy(struct spelling *spellings) {
    const char *core = PyArray_RUNTIME_VERSION >= NPY_2_0_API_VERSION ? "_core" : "core";
    for (int type = 0; type < PHRASE_ARRAY; type++)
        if (numpy_number(type))
            spell_dtype(&spellings[type], numpy_number(type));
    SPELL(&spellings[PHRASE_ARRAY], "cnumpy.%s.numeric\n_frombuffer\n", core);
    SPELL(&spellings[PHRASE_SCALAR], "cnumpy.%s.multiarray\nscalar\n", core);
}

const struct spelling *spelling_of(int phrase) {
    static struct spelling spellings[PHRASES];
    if (!spellings[PHRASE_COMPLEX].bytes)
        SPELL(&spellings[PHRASE_COMPLEX], "cbuiltins\ncomplex\n");
    if (!spellings[PHRASE_ARRAY].bytes && numpy_present())
        spell_numpy(spellings);
    return &spellings[phrase];
}
