/* One float16 or bfloat16 to float32 and back, rounding to nearest even. */
#pragma once
#include <stdint.h>
#include <string.h>

static inline float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float widen_bfloat16(uint16_t half) { return float_of((uint32_t)half << 16); }

static inline uint16_t narrow_bfloat16(float value) {
    uint32_t bits = bits_of(value);
    return (uint16_t)((value != value ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float widen_float16(uint16_t half) {
    uint32_t magnitude = half & 0x7fff, bits = (magnitude << 13) + (112u << 23);
    if (magnitude >= 0x7c00)
        bits |= 0x7f800000;
    else if (magnitude < 0x400)
        bits = bits_of((float)magnitude * 0x1p-24f);
    return float_of(bits | (uint32_t)(half & 0x8000) << 16);
}

static inline uint16_t narrow_float16(float value) {
    uint32_t magnitude = bits_of(value) & 0x7fffffff, half;
    if (magnitude > 0x7f800000)
        half = 0x7e00 | (magnitude >> 13 & 0x3ff);
    else if (magnitude >= bits_of(0x1p16f))
        half = 0x7c00;
    else if (magnitude < bits_of(0x1p-14f)) /* next to 0.5, floats are spaced as subnormal halves are */
        half = bits_of(float_of(magnitude) + 0.5f) - bits_of(0.5f);
    else
        half = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    return (uint16_t)(half | (bits_of(value) >> 16 & 0x8000));
}
