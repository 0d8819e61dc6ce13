/* One rank's buffers for a call of any collective on uint32, and the result that it should get. Reductions are sums. */
#pragma once
#include <string.h>

#include "check.h"
#include "core/call.h"

enum { MOST_COUNT = 40000, ROOM = MOST_COUNT * MOST_RANKS, GUARD = 16, POISON = 0xEE };

struct example {
    int rank, size;
    uint32_t *input, *output, *wanted;

    /* Equal on all ranks. Blocks are `count` elements long, or up to that where they differ. */
    int collective, root, count;
    uint32_t salt;

    bool in_place, has_input, has_output;
    int sent, received; /* in elements, as are these */
    int send_counts[MOST_RANKS], send_starts[MOST_RANKS], receive_counts[MOST_RANKS], receive_starts[MOST_RANKS];
};

static struct example example_create(int rank, int size) {
    uint32_t *memory = malloc(3 * sizeof *memory * (ROOM + GUARD));
    CHECK(memory && size <= MOST_RANKS, "the buffers of %d ranks", size);
    return (struct example){rank, size, memory, memory + ROOM + GUARD, .wanted = memory + 2 * (ROOM + GUARD)};
}

static void example_free(struct example *e) { free(e->input); }

static uint32_t value(uint32_t salt, int rank, int index) {
    return salt + 7919 * (uint32_t)rank + 2654435761u * (uint32_t)index;
}

static bool is_uneven(int shape) { return shape != SHAPE_NONE && shape != SHAPE_ONE && shape != SHAPE_BLOCKS; }

static int pair_count(const struct example *e, int from, int to) {
    const struct row *row = &collective_rows[e->collective];
    int share = value(e->salt, is_uneven(row->output) ? from : 0, is_uneven(row->input) ? to : 0) >> 7 & 3;
    return row->input == SHAPE_NONE ? 0 : row_is_regular(row) ? e->count : e->count * share / 3;
}

static int start_of(const struct example *e, int from, int to) {
    int start = 0;
    for (int k = 0; k < to && collective_rows[e->collective].input != SHAPE_ONE; k++)
        start += pair_count(e, from, k);
    return start;
}

static size_t used_bytes(const struct example *e) { return sizeof *e->input * (size_t)(e->count * e->size + GUARD); }

static void expect(struct example *e) {
    const struct row *row = &collective_rows[e->collective];
    const struct call call = {.collective = e->collective, .root = e->root};
    int me = e->rank, filled = 0;
    e->has_input = row->flow != FLOW_FROM_ROOT || me == e->root;
    e->has_output = call_source_count(&call, me, e->size);
    memset(e->wanted, 0, used_bytes(e));
    for (int k = 0; k < e->size; k++) {
        int count = call_flows(&call, k, me) ? pair_count(e, k, me) : 0, start = start_of(e, k, me);
        for (int i = 0; i < count; i++)
            e->wanted[filled + i] += value(e->salt, k, start + i);
        e->receive_counts[k] = count;
        e->receive_starts[k] = filled;
        filled += row->output == SHAPE_ONE ? 0 : count;
        e->sent = (e->send_starts[k] = start_of(e, me, k)) + (e->send_counts[k] = pair_count(e, me, k));
    }
    e->received = !e->has_output ? 0 : row->output == SHAPE_ONE ? pair_count(e, e->root, me) : filled;
}

/* In place, where that is asked for and the input can lie in the output. */
static void example_fill(struct example *e, bool in_place) {
    const struct row *row = &collective_rows[e->collective];
    expect(e);
    bool fits = row->in_place == IN_PLACE_OWN_BLOCK || (row->in_place == IN_PLACE_START && row->size != SIZE_NONE);
    e->in_place = row->in_place == IN_PLACE_ALWAYS || (in_place && fits && e->has_output);
    uint32_t *input = e->in_place ? e->output : e->input;
    input += e->in_place && row->in_place == IN_PLACE_OWN_BLOCK ? e->receive_starts[e->rank] : 0;
    memset(e->output, POISON, used_bytes(e));
    for (int i = 0; e->has_input && i < e->sent; i++)
        input[i] = value(e->salt, e->rank, i);
}

/* Once the call has returned, no peer may use the buffers. */
static void example_check(struct example *e) {
    static const char *const names[] = COLLECTIVE_NAMES;
    memset(e->input, POISON, used_bytes(e));
    const uint32_t *end = e->output + (e->in_place && e->sent > e->received ? e->sent : e->received);
    CHECK(!memcmp(e->output, e->wanted, sizeof *end * (size_t)e->received) && !memcmp(end, e->input, GUARD),
          "rank %d in %s of %d%s", e->rank, names[e->collective], e->count, e->in_place ? " in place" : "");
    memset(e->output, POISON, used_bytes(e));
}
