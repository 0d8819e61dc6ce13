// All that needs PTX. The kernels include no header of the toolkit, so NVRTC alone compiles them, and quickly.

__device__ inline float float16_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ inline unsigned short float_to_float16(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

// CuPy compiles with --ftz=true, which would take subnormal floats for zero. That doesn't reach into PTX.
#define FLOAT_OPERATION(name, instruction)                                                                             \
    __device__ inline float name(float a, float b) {                                                                   \
        asm(instruction " %0, %0, %1;" : "+f"(a) : "f"(b));                                                            \
        return a;                                                                                                      \
    }
FLOAT_OPERATION(plus, "add.rn.f32")
FLOAT_OPERATION(times, "mul.rn.f32")
FLOAT_OPERATION(over, "div.rn.f32")

__device__ inline bool below(float a, float b) {
    unsigned result;
    asm("set.lt.u32.f32 %0, %1, %2;" : "=r"(result) : "f"(a), "f"(b));
    return result;
}

// Each of the two words is stored and loaded whole, but the pair may be torn.
__device__ inline void store_words(void *to, unsigned long long first, unsigned long long second) {
    asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(first), "l"(second) : "memory");
}

__device__ inline void load_words(const void *from, unsigned long long &first, unsigned long long &second) {
    asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];" : "=l"(first), "=l"(second) : "l"(from) : "memory");
}

__device__ inline void store_release(unsigned *to, unsigned value) {
    asm volatile("st.release.sys.global.u32 [%0], %1;" ::"l"(to), "r"(value) : "memory");
}

__device__ inline unsigned load_acquire(const unsigned *from) {
    unsigned value;
    asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
    return value;
}

__device__ inline unsigned long long nanoseconds() {
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}
