/* Strided bytes: runs of equal length at the points of a grid. In an irregular region, each run is a list of pieces. */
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
    const struct pieces *pieces; /* if set, the depth isn't 0, and the layout alone means nothing to a peer */
};

struct piece {
    ptrdiff_t at;               /* from the start of the run */
    size_t before;              /* the bytes of the earlier pieces */
    const struct region *inner; /* NULL for contiguous bytes */
};

/* The run is the pieces' bytes from `skip` on. One more piece marks the end. */
struct pieces {
    size_t count, skip;
    struct piece list[];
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

/* What is left of `bytes` after `done`, up to `limit`. */
static inline size_t part_of(size_t bytes, size_t done, size_t limit) {
    return bytes > done ? least(bytes - done, limit) : 0;
}

static inline void region_set(struct region *region, const void *start, size_t bytes) {
    region->start = (char *)start;
    region->bytes = region->layout.run = bytes;
    region->layout.depth = 0;
    region->pieces = NULL;
}

static inline struct region region_of_pieces(const void *start, size_t bytes, const struct pieces *pieces) {
    return (struct region){(char *)start, bytes, {bytes, 1, {{1, 0}}}, pieces};
}

static inline struct region region_of(const void *start, size_t bytes) {
    return (struct region){(char *)start, bytes, {.run = bytes}, NULL};
}

/* Repeats the whole region `count` times. False if that needs a level too many. */
bool region_repeat(struct region *region, size_t count, ptrdiff_t stride);

/* The offsets from the first run of the lowest byte and past the highest. False unless the layout is well formed and
 * holds `bytes`, so it also vets a layout that a peer posted. */
bool layout_span(const struct layout *layout, size_t bytes, ptrdiff_t *low, ptrdiff_t *high);

void cursor_start(struct cursor *cursor, const struct region *regions);
/* At `offset` bytes into one region, which has more. */
void cursor_start_at(struct cursor *cursor, const struct region *region, size_t offset);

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
