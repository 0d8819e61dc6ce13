/* The template of all kernels. reduce.c includes it once for each instruction set, with NAME(x), which makes a name of
 * that set, and TARGET, its function attribute. The compiler vectorises the loops. */

#define KERNEL(name, type, expression)                                                                                 \
    TARGET static void NAME(name)(void *into, const void *left, const void *right, size_t count) {                     \
        typedef type loose __attribute__((aligned(1)));                                                                \
        _Pragma("omp simd") for (size_t i = 0; i < count; i++) {                                                       \
            type a = ((const loose *)left)[i], b = ((const loose *)right)[i];                                          \
            ((loose *)into)[i] = (type)(expression);                                                                   \
        }                                                                                                              \
    }

/* Unsigned arithmetic wraps, and has the same bits as signed; the factor 1u keeps short products from overflowing int.
 */
#define INTEGER_KERNELS(bits)                                                                                          \
    KERNEL(sum##bits, uint##bits##_t, a + b)                                                                           \
    KERNEL(prod##bits, uint##bits##_t, 1u * a * b)                                                                     \
    KERNEL(min_int##bits, int##bits##_t, a < b ? a : b)                                                                \
    KERNEL(max_int##bits, int##bits##_t, a > b ? a : b)                                                                \
    KERNEL(min_uint##bits, uint##bits##_t, a < b ? a : b)                                                              \
    KERNEL(max_uint##bits, uint##bits##_t, a > b ? a : b)                                                              \
    KERNEL(land##bits, uint##bits##_t, (a != 0) & (b != 0))                                                            \
    KERNEL(lor##bits, uint##bits##_t, (a != 0) | (b != 0))                                                             \
    KERNEL(lxor##bits, uint##bits##_t, (a != 0) ^ (b != 0))                                                            \
    KERNEL(band##bits, uint##bits##_t, (a) & (b))                                                                      \
    KERNEL(bor##bits, uint##bits##_t, a | b)                                                                           \
    KERNEL(bxor##bits, uint##bits##_t, a ^ b)

#define FLOAT_KERNELS(name, type)                                                                                      \
    KERNEL(sum_##name, type, a + b)                                                                                    \
    KERNEL(prod_##name, type, (a) * (b))                                                                               \
    KERNEL(min_##name, type, ((a < b) | (a != a)) ? a : b)                                                             \
    KERNEL(max_##name, type, ((a > b) | (a != a)) ? a : b)                                                             \
    TARGET static void NAME(sum_c##name)(void *into, const void *left, const void *right, size_t count) {              \
        NAME(sum_##name)(into, left, right, 2 * count);                                                                \
    }                                                                                                                  \
    TARGET static void NAME(prod_c##name)(void *into, const void *left, const void *right, size_t count) {             \
        typedef type loose __attribute__((aligned(1)));                                                                \
        const loose *a = left, *b = right;                                                                             \
        for (size_t i = 0; i < 2 * count; i += 2) {                                                                    \
            type real = a[i] * b[i] - a[i + 1] * b[i + 1], imaginary = a[i] * b[i + 1] + a[i + 1] * b[i];              \
            ((loose *)into)[i] = real;                                                                                 \
            ((loose *)into)[i + 1] = imaginary;                                                                        \
        }                                                                                                              \
    }                                                                                                                  \
    TARGET static void NAME(divide_##name)(void *values, size_t count, int divisor) {                                  \
        typedef type loose __attribute__((aligned(1)));                                                                \
        _Pragma("omp simd") for (size_t i = 0; i < count; i++)((loose *)values)[i] /= (type)divisor;                   \
    }

/* Of equal values, the lower index wins. */
#define LOCATING_KERNEL(name, type, beats)                                                                             \
    static void NAME(name)(void *into, const void *left, const void *right, size_t count) {                            \
        typedef struct {                                                                                               \
            type value;                                                                                                \
            int index;                                                                                                 \
        } pair __attribute__((aligned(1)));                                                                            \
        for (size_t i = 0; i < count / (sizeof(pair) / sizeof(type)); i++) {                                           \
            pair a = ((const pair *)left)[i], b = ((const pair *)right)[i];                                            \
            ((pair *)into)[i] = a.value beats b.value || (a.value == b.value && a.index < b.index) ? a : b;            \
        }                                                                                                              \
    }
#define LOCATING_KERNELS(name, type) LOCATING_KERNEL(maxloc_##name, type, >) LOCATING_KERNEL(minloc_##name, type, <)

#define CONVERSION(name, to_type, from_type)                                                                           \
    TARGET static void NAME(name)(void *to, const void *from, size_t count) {                                          \
        typedef to_type loose_to __attribute__((aligned(1)));                                                          \
        typedef from_type loose_from __attribute__((aligned(1)));                                                      \
        for (size_t i = VECTOR_PART(name, to, from, count); i < count; i++)                                            \
            ((loose_to *)to)[i] = name(((const loose_from *)from)[i]);                                                 \
    }

INTEGER_KERNELS(8)
INTEGER_KERNELS(16)
INTEGER_KERNELS(32)
INTEGER_KERNELS(64)
FLOAT_KERNELS(float, float)
FLOAT_KERNELS(double, double)
FLOAT_KERNELS(long, long double)
LOCATING_KERNELS(int16, int16_t)
LOCATING_KERNELS(int32, int32_t)
LOCATING_KERNELS(int64, int64_t)
LOCATING_KERNELS(float, float)
LOCATING_KERNELS(double, double)
LOCATING_KERNELS(long, long double)
CONVERSION(widen_float16, float, uint16_t)
CONVERSION(narrow_float16, uint16_t, float)
CONVERSION(widen_bfloat16, float, uint16_t)
CONVERSION(narrow_bfloat16, uint16_t, float)

#define INTEGER_ROW(sign, bits)                                                                                        \
    {NAME(sum##bits), NAME(prod##bits), NAME(min_##sign##bits), NAME(max_##sign##bits), NAME(land##bits),              \
     NAME(lor##bits), NAME(lxor##bits), NAME(band##bits),       NAME(bor##bits),        NAME(bxor##bits)}
#define FLOAT_ROW(name)                                                                                                \
    {NAME(sum_##name), NAME(prod_##name), NAME(min_##name), NAME(max_##name), [OP_AVG] = NAME(sum_##name)}
#define COMPLEX_ROW(name) {NAME(sum_c##name), NAME(prod_c##name), [OP_AVG] = NAME(sum_c##name)}
#define LOCATING(element, name) [TYPE_##element][OP_MAXLOC] = NAME(maxloc_##name), NAME(minloc_##name)

static const struct kernels NAME(kernels) = {
    .pair = {[TYPE_BOOL] = {[OP_LAND] = NAME(land8), NAME(lor8), NAME(lxor8), NAME(land8), NAME(lor8), NAME(lxor8)},
             INTEGER_ROW(int, 8),
             INTEGER_ROW(uint, 8),
             INTEGER_ROW(int, 16),
             INTEGER_ROW(uint, 16),
             INTEGER_ROW(int, 32),
             INTEGER_ROW(uint, 32),
             INTEGER_ROW(int, 64),
             INTEGER_ROW(uint, 64),
             [TYPE_FLOAT32] = FLOAT_ROW(float),
             FLOAT_ROW(double),
             FLOAT_ROW(long),
             COMPLEX_ROW(float),
             COMPLEX_ROW(double),
             COMPLEX_ROW(long),
             LOCATING(INT16, int16),
             LOCATING(INT32, int32),
             LOCATING(INT64, int64),
             LOCATING(FLOAT32, float),
             LOCATING(FLOAT64, double),
             LOCATING(LONGDOUBLE, long)},
    .divide = {NAME(divide_float), NAME(divide_double), NAME(divide_long)},
    .widen = {NAME(widen_float16), NAME(widen_bfloat16)},
    .narrow = {NAME(narrow_float16), NAME(narrow_bfloat16)},
};

#undef NAME
#undef TARGET
#undef VECTOR_PART
