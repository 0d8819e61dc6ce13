/* Strided bytes: runs of equal length at the points of a grid. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { LAYOUT_DEPTH = 4 };

struct layout {
    size_t run;
    size_t depth; /* 0 is contiguous */
    struct {
        size_t count;
        ptrdiff_t stride;
    } levels[LAYOUT_DEPTH]; /* innermost first */
};

struct region {
    char *start; /* of the first run, which with a negative stride isn't the lowest */
    size_t bytes;
    struct layout layout;
};

/* A position in an array of regions. */
struct cursor {
    const struct region *region;
    char *at;
    size_t left; /* in the current run */
    size_t index[LAYOUT_DEPTH];
};

static inline size_t least(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t most(size_t a, size_t b) { return a > b ? a : b; }
static inline size_t divide_up(size_t a, size_t b) { return (a + b - 1) / b; }
/* For a short call's path, where a division of 64 bits takes some CPUs a twentieth of the whole call. */
static inline size_t quotient(size_t a, size_t b) {
    return !(b & (b - 1)) ? a >> __builtin_ctzll(b) : (a | b) >> 32 ? a / b : (uint32_t)a / (uint32_t)b;
}
static inline size_t round_up(size_t a, size_t b) { return divide_up(a, b) * b; }

static inline void region_set(struct region *region, const void *start, size_t bytes) {
    region->start = (char *)start;
    region->bytes = region->layout.run = bytes;
    region->layout.depth = 0;
}

static inline struct region region_of(const void *start, size_t bytes) {
    return (struct region){(char *)start, bytes, {.run = bytes}};
}

/* Repeats the whole region `count` times. False if that needs a level too many. */
bool region_repeat(struct region *region, size_t count, ptrdiff_t stride);

/* The offsets from the first run of the lowest byte and past the highest. False unless the layout is well formed and
 * holds `bytes`, so it also vets a layout that a peer posted. */
bool layout_span(const struct layout *layout, size_t bytes, ptrdiff_t *low, ptrdiff_t *high);

void cursor_start(struct cursor *cursor, const struct region *regions);

/* The next contiguous piece, of at most `*bytes`, which must be positive and not pass the end. */
char *cursor_take(struct cursor *cursor, size_t *bytes);

void cursor_copy(struct cursor *to, struct cursor *from, size_t bytes, bool stream);
void cursor_pack(char *to, struct cursor *from, size_t bytes);
/* Packs to where another core will read next. */
void cursor_hand_over(char *to, struct cursor *from, size_t bytes, bool stream);
void cursor_unpack(struct cursor *to, const char *from, size_t bytes);

void region_copy(const struct region *to, const struct region *from, bool stream);
/* Into the start of `to`, which may be longer. */
void region_unpack_some(const struct region *to, const char *from, size_t bytes);
void region_pack(char *to, const struct region *from);
void region_unpack(const struct region *to, const char *from);
