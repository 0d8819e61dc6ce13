#pragma once
#include <stdint.h>

/* Adds a word to a hash. The upper half is the better one. */
static inline uint64_t hash_add(uint64_t hash, uint64_t value) {
    return (value * 0xc2b2ae3d27d4eb4fu + (hash ^ hash >> 32) + 1) * 0x9e3779b97f4a7c15u;
}

static inline uint64_t hash_text(uint64_t hash, const char *text) {
    while (text && *text)
        hash = hash_add(hash, (unsigned char)*text++);
    return hash;
}
