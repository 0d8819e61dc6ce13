#include "base/reduce.h"

#include "base/copy.h"
#include "base/half.h"
#include "base/hot.h"
#include "base/layout.h"

const uint8_t element_bytes[TYPE_OTHER + 1] = {
    1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, sizeof(long double), 8, 16, 2 * sizeof(long double), 1};

typedef void pair_kernel(void *into, const void *left, const void *right, size_t count);

struct kernels {
    pair_kernel *pair[TYPE_OTHER + 1][OP_MINLOC + 1];
    void (*divide[3])(void *values, size_t count, int divisor);
    void (*widen[2])(void *to, const void *from, size_t count);
    void (*narrow[2])(void *to, const void *from, size_t count);
};

/* The baseline is SSE2 on x86-64 and NEON on arm64. */
#define NAME(x) x##_baseline
#define TARGET
#define VECTOR_PART(name, to, from, count) 0
#include "base/reduce_kernels.inc"

#if defined(__x86_64__)
#include <immintrin.h>

/* Compilers don't find F16C by themselves. These convert whole vectors, and return how many elements that was. */
__attribute__((target("avx2,f16c"))) static size_t f16c_widen_float16(char *to, const char *from, size_t count) {
    for (size_t i = 0; i + 8 <= count; i += 8)
        _mm256_storeu_ps((void *)(to + 4 * i), _mm256_cvtph_ps(_mm_loadu_si128((const void *)(from + 2 * i))));
    return count / 8 * 8;
}

__attribute__((target("avx2,f16c"))) static size_t f16c_narrow_float16(char *to, const char *from, size_t count) {
    for (size_t i = 0; i + 8 <= count; i += 8)
        _mm_storeu_si128((void *)(to + 2 * i),
                         _mm256_cvtps_ph(_mm256_loadu_ps((const void *)(from + 4 * i)), _MM_FROUND_TO_NEAREST_INT));
    return count / 8 * 8;
}
#define f16c_widen_bfloat16(to, from, count) 0
#define f16c_narrow_bfloat16(to, from, count) 0

#define NAME(x) x##_avx2
#define TARGET __attribute__((target("avx2")))
#define VECTOR_PART(name, to, from, count) f16c_##name(to, from, count)
#include "base/reduce_kernels.inc"

#define NAME(x) x##_avx512
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl")))
#define VECTOR_PART(name, to, from, count) f16c_##name(to, from, count)
#include "base/reduce_kernels.inc"
#endif

static const struct kernels *kernels = &kernels_baseline;
static const char *instructions = "portable";

static bool offer(const char *wanted, const char *name, const struct kernels *set, bool present) {
    if (!present || (wanted && strcmp(wanted, name) != 0))
        return false;
    kernels = set;
    instructions = name;
    return true;
}

bool reduce_use(const char *wanted) {
#if defined(__x86_64__)
    bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    /* Every CPU with AVX2 has F16C. */
    if (offer(wanted, "avx512", &kernels_avx512, avx512) ||
        offer(wanted, "avx2", &kernels_avx2, __builtin_cpu_supports("avx2")))
        return true;
#elif defined(__aarch64__)
    if (offer(wanted, "neon", &kernels_baseline, true))
        return true;
#endif
    return offer(wanted, "portable", &kernels_baseline, true);
}

void reduce_start(void) { reduce_use(NULL); }

const char *reduce_instructions(void) { return instructions; }

HOT bool reduce_supports(int element, int op) {
    return kernels->pair[element_is_half(element) ? TYPE_FLOAT32 : element][op];
}

void reduce_pair(void *into, const void *left, const void *right, size_t count, int element, int op) {
    kernels->pair[element][op](into, left, right, count);
}

void reduce_divide(void *values, size_t count, int element, int divisor) {
    if (element >= TYPE_COMPLEX64)
        kernels->divide[element - TYPE_COMPLEX64](values, 2 * count, divisor);
    else
        kernels->divide[element - TYPE_FLOAT32](values, count, divisor);
}

void reduce_widen(void *floats, const void *halves, size_t count, int element) {
    kernels->widen[element - TYPE_FLOAT16](floats, halves, count);
}

void reduce_narrow(void *halves, const void *floats, size_t count, int element) {
    kernels->narrow[element - TYPE_FLOAT16](halves, floats, count);
}

/* Partial results stay in a tile in L1, so each source and the output pass through the cache once. */
enum { TILE = 4096 };

static void fold_halves(char *into, const char *const *sources, int source_count, size_t count, int element, int op) {
    _Alignas(64) float total[TILE / 4], next[TILE / 4];
    for (size_t done = 0; done < count; done += TILE / 4) {
        size_t part = least(TILE / 4, count - done);
        reduce_widen(total, sources[0] + 2 * done, part, element);
        for (int k = 1; k < source_count; k++) {
            reduce_widen(next, sources[k] + 2 * done, part, element);
            reduce_pair(total, total, next, part, TYPE_FLOAT32, op);
        }
        if (op == OP_AVG)
            reduce_divide(total, part, TYPE_FLOAT32, source_count);
        reduce_narrow(into + 2 * done, total, part, element);
    }
}

static void fold_tiles(char *into, const char *const *sources, int source_count, size_t count, int element, int op) {
    _Alignas(64) char total[TILE];
    pair_kernel *pair = kernels->pair[element][op];
    size_t size = element_bytes[element], tile = TILE / size;
    for (size_t done = 0; done < count; done += tile) {
        size_t part = least(tile, count - done), at = done * size;
        for (int k = 1; k < source_count; k++)
            pair(k == source_count - 1 ? into + at : total, k == 1 ? sources[0] + at : total, sources[k] + at, part);
        if (op == OP_AVG)
            reduce_divide(into + at, part, element, source_count);
    }
}

HOT void reduce_fold(char *into, const char *const *sources, int source_count, size_t count, int element, int op) {
    if (source_count == 1)
        move_bytes(into, sources[0], count * element_bytes[element]);
    else if (element_is_half(element))
        fold_halves(into, sources, source_count, count, element, op);
    else if (source_count == 2 && op != OP_AVG)
        reduce_pair(into, sources[0], sources[1], count, element, op);
    else
        fold_tiles(into, sources, source_count, count, element, op);
}

void reduce_prefixes(char *into, size_t pitch, const char *const *sources, int source_count, size_t count, int element,
                     int op) {
    bool builds_on_last = !element_is_half(element) && op != OP_AVG;
    for (int k = 0; k < source_count; k++, into += pitch) {
        if (k && builds_on_last)
            reduce_pair(into, into - pitch, sources[k], count, element, op);
        else
            reduce_fold(into, sources, k + 1, count, element, op);
    }
}
