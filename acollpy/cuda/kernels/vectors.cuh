// Threads move and reduce 16 bytes at a time. The compiler is given ELEMENT, and the numbers of the ops as OP_SUM etc.

typedef signed char int8;
typedef unsigned char uint8;
typedef short int16;
typedef unsigned short uint16;
typedef int int32;
typedef unsigned uint32;
typedef long long int64;
typedef unsigned long long uint64;
typedef float float32;
typedef double float64;
struct float16 {
    uint16 bits;
};
struct bfloat16 {
    uint16 bits;
};

#define INLINE __device__ __forceinline__

struct alignas(16) Vector {
    uint64 low, high;
};

// A buffer's last bytes, or those of a buffer that isn't aligned. Bytes beyond `size` read as 0.
__device__ __noinline__ Vector load_ragged(const char *from, int size) {
    Vector vector = {0, 0};
    bool words = ((uint64)from | size) % 4 == 0;
    for (int k = 0; k < size; k += words ? 4 : 1) {
        uint64 piece = words ? *(const uint32 *)(from + k) : *(const uint8 *)(from + k);
        vector.low |= k < 8 ? piece << 8 * k : 0;
        vector.high |= k < 8 ? 0 : piece << 8 * (k - 8);
    }
    return vector;
}

__device__ __noinline__ void store_ragged(char *to, Vector vector, int size) {
    bool words = ((uint64)to | size) % 4 == 0;
    for (int k = 0; k < size; k += words ? 4 : 1) {
        uint64 piece = (k < 8 ? vector.low : vector.high) >> 8 * (k % 8);
        if (words)
            *(uint32 *)(to + k) = (uint32)piece;
        else
            *(uint8 *)(to + k) = (uint8)piece;
    }
}

INLINE Vector load(const char *from, int size) {
    if (size == 16 && (uint64)from % 16 == 0)
        return *(const Vector *)from;
    return load_ragged(from, size);
}

INLINE void store(char *to, Vector vector, int size) {
    if (size == 16 && (uint64)to % 16 == 0)
        *(Vector *)to = vector;
    else
        store_ragged(to, vector, size);
}

INLINE uint64 thread_number() { return (uint64)blockIdx.x * THREADS + threadIdx.x; }

// The bytes of the vector at `offset`, which is below `bytes`.
INLINE int size_at(uint64 offset, uint64 bytes) { return bytes - offset < 16 ? (int)(bytes - offset) : 16; }

// primitives.cuh has these for float.
template <typename T> INLINE T plus(T a, T b) { return a + b; }
template <typename T> INLINE T times(T a, T b) { return a * b; }
template <typename T> INLINE T over(T a, T b) { return (T)(a / b); }
template <typename T> INLINE bool below(T a, T b) { return a < b; }

INLINE bool is_nan(float value) { return (__float_as_uint(value) & 0x7fffffff) > 0x7f800000; }
INLINE bool is_nan(double value) { return value != value; }

// Half types accumulate in float32.
template <typename T> INLINE T widen(T value) { return value; }
INLINE float widen(float16 value) { return float16_to_float(value.bits); }
INLINE float widen(bfloat16 value) { return __uint_as_float((uint32)value.bits << 16); }

template <typename T> INLINE void narrow(T value, T &to) { to = value; }
INLINE void narrow(float value, float16 &to) { to.bits = float_to_float16(value); }
INLINE void narrow(float value, bfloat16 &to) {
    uint32 bits = __float_as_uint(value);
    to.bits = (uint16)((is_nan(value) ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// Integers wrap, so their arithmetic is unsigned.
template <int op, typename T> INLINE T combine_integers(T a, T b) {
    switch (op) {
    case OP_PROD:
        return (T)((uint64)a * (uint64)b);
    case OP_MIN:
        return a < b ? a : b;
    case OP_MAX:
        return a > b ? a : b;
    case OP_LAND:
        return a && b;
    case OP_LOR:
        return a || b;
    case OP_LXOR:
        return !a != !b;
    case OP_BAND:
        return a & b;
    case OP_BOR:
        return a | b;
    case OP_BXOR:
        return a ^ b;
    default:
        return (T)((uint64)a + (uint64)b);
    }
}

template <int op, typename T> INLINE T combine_floats(T a, T b) {
    switch (op) {
    case OP_PROD:
        return times(a, b);
    case OP_MIN:
        return below(a, b) || is_nan(a) ? a : b;
    case OP_MAX:
        return below(b, a) || is_nan(a) ? a : b;
    default:
        return plus(a, b);
    }
}

template <int op, typename T> INLINE T combine(T a, T b) { return combine_integers<op>(a, b); }
template <int op> INLINE float combine(float a, float b) { return combine_floats<op>(a, b); }
template <int op> INLINE double combine(double a, double b) { return combine_floats<op>(a, b); }

typedef decltype(widen(ELEMENT())) Wide;
enum { LANES = 16 / sizeof(ELEMENT) };

union Lanes {
    Vector vector;
    ELEMENT lane[LANES];
};

// The left fold of the ranks' vectors, which must be added in rank order.
struct Total {
    Wide lane[LANES];

    template <int op> INLINE void apply(const Lanes &next) {
#pragma unroll
        for (int k = 0; k < LANES; k++)
            lane[k] = combine<op>(lane[k], widen(next.lane[k]));
    }

    INLINE explicit Total(Vector vector) {
        Lanes first = {vector};
#pragma unroll
        for (int k = 0; k < LANES; k++)
            lane[k] = widen(first.lane[k]);
    }

    // The op is the same for all threads, and a branch on it costs little beside a load.
    INLINE void add(Vector vector, int op) {
        Lanes next = {vector};
        switch (op) {
        case OP_PROD:
            return apply<OP_PROD>(next);
        case OP_MIN:
            return apply<OP_MIN>(next);
        case OP_MAX:
            return apply<OP_MAX>(next);
        case OP_LAND:
            return apply<OP_LAND>(next);
        case OP_LOR:
            return apply<OP_LOR>(next);
        case OP_LXOR:
            return apply<OP_LXOR>(next);
        case OP_BAND:
            return apply<OP_BAND>(next);
        case OP_BOR:
            return apply<OP_BOR>(next);
        case OP_BXOR:
            return apply<OP_BXOR>(next);
        default:
            return apply<OP_SUM>(next);
        }
    }

    INLINE Vector result(int op, int ranks) {
        Lanes all;
        if (op == OP_AVG) {
#pragma unroll
            for (int k = 0; k < LANES; k++)
                lane[k] = over(lane[k], (Wide)ranks);
        }
#pragma unroll
        for (int k = 0; k < LANES; k++)
            narrow(lane[k], all.lane[k]);
        return all.vector;
    }
};
