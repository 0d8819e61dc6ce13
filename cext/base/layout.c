#include "base/layout.h"

#include "base/copy.h"

bool region_repeat(struct region *region, size_t count, ptrdiff_t stride) {
    struct layout *layout = &region->layout;
    size_t top = layout->depth - 1;
    if (count == 1)
        return true;
    if (count == 0 || region->bytes == 0) {
        region_set(region, region->start, 0);
        return true;
    }
    if (layout->depth == 0 && stride == (ptrdiff_t)layout->run) {
        layout->run *= count;
    } else if (layout->depth && stride == layout->levels[top].stride * (ptrdiff_t)layout->levels[top].count) {
        layout->levels[top].count *= count;
    } else if (layout->depth && layout->levels[top].count == 1) {
        layout->levels[top].count = count;
        layout->levels[top].stride = stride;
    } else if (layout->depth < LAYOUT_DEPTH) {
        layout->levels[layout->depth].count = count;
        layout->levels[layout->depth++].stride = stride;
    } else {
        return false;
    }
    region->bytes *= count;
    return true;
}

bool layout_span(const struct layout *layout, size_t bytes, ptrdiff_t *low, ptrdiff_t *high) {
    size_t total = layout->run;
    if (layout->depth > LAYOUT_DEPTH || total > PTRDIFF_MAX)
        return false;
    *low = 0;
    *high = (ptrdiff_t)total;
    for (size_t k = 0; k < layout->depth; k++) {
        size_t count = layout->levels[k].count;
        ptrdiff_t reach;
        if (count == 0 || __builtin_mul_overflow(total, count, &total) ||
            __builtin_mul_overflow(layout->levels[k].stride, count - 1, &reach))
            return false;
        ptrdiff_t *end = reach < 0 ? low : high;
        if (__builtin_add_overflow(*end, reach, end))
            return false;
    }
    return total == bytes;
}

void cursor_start(struct cursor *cursor, const struct region *regions) {
    *cursor = (struct cursor){.region = regions, .at = regions->start, .left = regions->layout.run};
}

void cursor_start_at(struct cursor *cursor, const struct region *region, size_t offset) {
    const struct layout *layout = &region->layout;
    size_t runs = offset < layout->run ? 0 : offset / layout->run;
    cursor_start(cursor, region);
    cursor->at += offset - runs * layout->run;
    cursor->left -= offset - runs * layout->run;
    for (size_t k = 0; runs; runs /= layout->levels[k++].count)
        cursor->at += (ptrdiff_t)(cursor->index[k] = runs % layout->levels[k].count) * layout->levels[k].stride;
}

/* Moves on only when more bytes are wanted, so that the cursor never looks past the last region. */
static void refill(struct cursor *cursor) {
    while (cursor->left == 0) {
        const struct layout *layout = &cursor->region->layout;
        char *at = cursor->at - layout->run;
        size_t k = 0;
        for (; k < layout->depth && ++cursor->index[k] == layout->levels[k].count; k++) {
            at -= layout->levels[k].stride * (ptrdiff_t)(cursor->index[k] - 1);
            cursor->index[k] = 0;
        }
        if (k == layout->depth) {
            cursor_start(cursor, cursor->region + 1);
        } else {
            cursor->at = at + layout->levels[k].stride;
            cursor->left = layout->run;
        }
    }
}

/* The piece at a cursor in an irregular region, the start of its run, and the offset within the piece. */
static const struct piece *find_piece(const struct cursor *cursor, char **run, size_t *offset) {
    const struct pieces *pieces = cursor->region->pieces;
    const struct piece *piece = pieces->list;
    size_t done = cursor->region->layout.run - cursor->left, wanted = done + pieces->skip;
    for (size_t count = wanted ? pieces->count : 1; count > 1; count -= count / 2)
        piece += piece[count / 2].before <= wanted ? count / 2 : 0;
    *run = cursor->at - done;
    *offset = wanted - piece->before;
    return piece;
}

static void enter_piece(struct cursor *inner, const struct piece *piece, char *run, size_t offset) {
    cursor_start_at(inner, piece->inner, offset);
    inner->at = run + piece->at + (inner->at - piece->inner->start);
}

static char *take_from_piece(const struct cursor *cursor, size_t *bytes) {
    struct cursor inner;
    size_t offset;
    char *run;
    const struct piece *piece = find_piece(cursor, &run, &offset);
    *bytes = least(*bytes, piece[1].before - piece->before - offset);
    if (!piece->inner)
        return run + piece->at + offset;
    enter_piece(&inner, piece, run, offset);
    return cursor_take(&inner, bytes);
}

static void copy_flat(struct cursor *cursor, const char *flat, size_t bytes, bool packing, bool stream);

/* Within one run of an irregular region. */
static void copy_pieces(struct cursor *cursor, char *flat, size_t bytes, bool packing) {
    struct cursor inner;
    size_t offset;
    char *run;
    const struct piece *piece = find_piece(cursor, &run, &offset);
    cursor->at += bytes;
    cursor->left -= bytes;
    for (size_t part; bytes; bytes -= part, flat += part, offset = 0, piece++) {
        char *at = run + piece->at + offset;
        part = least(bytes, piece[1].before - piece->before - offset);
        if (piece->inner) {
            enter_piece(&inner, piece, run, offset);
            copy_flat(&inner, flat, part, packing, false);
        } else {
            copy_bytes(packing ? flat : at, packing ? at : flat, part, false);
        }
    }
}

char *cursor_take(struct cursor *cursor, size_t *bytes) {
    refill(cursor);
    *bytes = least(*bytes, cursor->left);
    char *at = cursor->region->pieces ? take_from_piece(cursor, bytes) : cursor->at;
    cursor->at += *bytes;
    cursor->left -= *bytes;
    return at;
}

static bool at_whole_run(const struct cursor *cursor, size_t run) {
    return cursor->region->layout.depth && cursor->region->layout.run == run;
}

/* How many pieces of `run` bytes lie ahead at one stride. */
static size_t repeats(const struct cursor *cursor, size_t run, ptrdiff_t *stride) {
    if (!at_whole_run(cursor, run)) {
        *stride = (ptrdiff_t)run;
        return cursor->left / run;
    }
    *stride = cursor->region->layout.levels[0].stride;
    return cursor->region->layout.levels[0].count - cursor->index[0];
}

static void skip(struct cursor *cursor, size_t run, size_t count, ptrdiff_t stride) {
    cursor->at += stride * (ptrdiff_t)(count - 1) + (ptrdiff_t)run;
    if (at_whole_run(cursor, run)) {
        cursor->index[0] += count - 1;
        cursor->left = 0;
    } else {
        cursor->left -= run * count;
    }
}

#define EACH_RUN(statement)                                                                                            \
    for (ptrdiff_t k = 0; k < (ptrdiff_t)count; k++) {                                                                 \
        char *t = to + k * to_stride;                                                                                  \
        const char *f = from + k * from_stride;                                                                        \
        statement;                                                                                                     \
    }

static void copy_runs(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t from_stride, size_t run, size_t count,
                      bool stream) {
    if (run == 4)
        EACH_RUN(memcpy(t, f, 4))
    else if (run == 8)
        EACH_RUN(memcpy(t, f, 8))
    else if (run == 16)
        EACH_RUN(memcpy(t, f, 16))
    else
        EACH_RUN(copy_bytes(t, f, run, stream))
}

void cursor_copy(struct cursor *to, struct cursor *from, size_t bytes, bool stream) {
    while (bytes) {
        refill(to);
        refill(from);
        ptrdiff_t to_stride, from_stride;
        size_t run = least(bytes, least(to->left, from->left));
        if (to->region->pieces || from->region->pieces) {
            bool packing = from->region->pieces;
            char *flat = cursor_take(packing ? to : from, &run);
            copy_pieces(packing ? from : to, flat, run, packing);
            bytes -= run;
            continue;
        }
        size_t count = least(bytes / run, least(repeats(to, run, &to_stride), repeats(from, run, &from_stride)));
        copy_runs(to->at, to_stride, from->at, from_stride, run, count, stream);
        skip(to, run, count, to_stride);
        skip(from, run, count, from_stride);
        bytes -= run * count;
    }
}

static void copy_flat(struct cursor *cursor, const char *flat, size_t bytes, bool packing, bool stream) {
    struct region region;
    struct cursor other;
    if (bytes <= cursor->left && bytes && !cursor->region->pieces) {
        char *at = cursor_take(cursor, &bytes);
        copy_bytes(packing ? (char *)flat : at, packing ? at : flat, bytes, stream);
        return;
    }
    region_set(&region, flat, bytes);
    cursor_start(&other, &region);
    cursor_copy(packing ? &other : cursor, packing ? cursor : &other, bytes, stream);
}

void cursor_pack(char *to, struct cursor *from, size_t bytes) { copy_flat(from, to, bytes, true, false); }

void cursor_hand_over(char *to, struct cursor *from, size_t bytes, bool stream) {
    copy_flat(from, to, bytes, true, stream);
    if (stream)
        copy_fence();
}

void cursor_unpack(struct cursor *to, const char *from, size_t bytes) { copy_flat(to, from, bytes, false, false); }

void region_copy(const struct region *to, const struct region *from, bool stream) {
    struct cursor t, f;
    if (to->layout.depth == 0 && from->layout.depth == 0) {
        if (to->start != from->start)
            copy_bytes(to->start, from->start, from->bytes, stream);
        return;
    }
    cursor_start(&t, to);
    cursor_start(&f, from);
    cursor_copy(&t, &f, from->bytes, stream);
}

void region_pack(char *to, const struct region *from) {
    struct region flat;
    region_set(&flat, to, from->bytes);
    region_copy(&flat, from, false);
}

void region_unpack_some(const struct region *to, const char *from, size_t bytes) {
    struct region flat;
    region_set(&flat, from, bytes);
    region_copy(to, &flat, false);
}

void region_unpack(const struct region *to, const char *from) { region_unpack_some(to, from, to->bytes); }
