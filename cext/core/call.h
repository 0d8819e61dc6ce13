/* The table of collectives, and one rank's arguments of a call, reduced to addresses. */
#pragma once
#include "api.h"
#include "base/layout.h"
#include "mpi/neighbors.h"

/* acollpy/model/collectives.py has the table, and explains its columns. */
struct row {
    uint8_t input, output, flow, reduces, in_place, size;
};

#define ROW(number, name, ...) [number] = {__VA_ARGS__},
static const struct row collective_rows[COLLECTIVES] = {EACH_COLLECTIVE(ROW)};
#undef ROW

struct call {
    int collective, element, op, root;

    /* Equal on all ranks: a block, or the vector. Where blocks differ it is their sum, or 0 if the row has no size. */
    size_t bytes;

    /* The sides of shape ONE, BLOCKS and SLICES, which are contiguous. A side that this rank lacks is NULL, and so is
     * the side of shape ONE on the root of a gather or scatter in place. In other calls in place, `input` points
     * into `output`: for allgather(v) at this rank's block, else at its start. bcast has both alike on every rank. */
    const char *input;
    char *output;

    /* A region per rank for the sides of shape SLICES, COUNTS and TYPES. Those of reduce_scatter and allgatherv are
     * contiguous. Except in place as above, what is sent never overlaps what is received. */
    const struct region *sends, *receives;

    /* The side of shape ONE in gatherv and scatterv, which may be strided. NULL on a root in place. */
    const struct region *own;

    /* Where the row has no size, this rank takes a block that is shorter than the room for it, as libraries do. */
    bool takes_less;

    /* In a neighbourhood collective. It has only `sends` and `receives`, with a region for each neighbour. */
    const struct neighbors *neighbors;

    bool objects; /* it is part of a lower-case call */
};

static inline const struct row *row_of(const struct call *call) { return &collective_rows[call->collective]; }

static inline bool row_is_rooted(const struct row *row) {
    return row->flow == FLOW_TO_ROOT || row->flow == FLOW_FROM_ROOT;
}

/* Whether it has blocks, and all of one size. */
static inline bool row_is_regular(const struct row *row) {
    return (row->input == SHAPE_ONE || row->input == SHAPE_BLOCKS) &&
           (row->output == SHAPE_ONE || row->output == SHAPE_BLOCKS);
}

/* Whether the input of rank `from` reaches the output of rank `to`. */
static inline bool call_flows(const struct call *call, int from, int to) {
    switch ((enum flow)row_of(call)->flow) {
    case FLOW_ALL:
    case FLOW_NEIGHBORS:
        return true;
    case FLOW_TO_ROOT:
        return to == call->root;
    case FLOW_FROM_ROOT:
        return from == call->root;
    case FLOW_UP_TO_SELF:
        return from <= to;
    case FLOW_BELOW_SELF:
        return from < to;
    }
    __builtin_unreachable();
}

/* How many ranks' inputs reach the output of `rank`. */
static inline int call_source_count(const struct call *call, int rank, int size) {
    switch ((enum flow)row_of(call)->flow) {
    case FLOW_ALL:
    case FLOW_NEIGHBORS:
        return size;
    case FLOW_TO_ROOT:
        return rank == call->root ? size : 0;
    case FLOW_FROM_ROOT:
        return 1;
    case FLOW_UP_TO_SELF:
        return rank + 1;
    case FLOW_BELOW_SELF:
        return rank;
    }
    __builtin_unreachable();
}

/* Whether only the two ranks of a pair know the size of its block. */
static inline bool row_is_pairwise(const struct row *row) {
    return row->size == SIZE_NONE && row->input != SHAPE_NONE && row->flow != FLOW_NEIGHBORS;
}

static inline bool is_neighborly(int collective) { return collective_rows[collective].flow == FLOW_NEIGHBORS; }

static inline bool is_reduction(int collective) { return collective_rows[collective].reduces; }

/* The block of `peer` in one of the sides of `rank`. */
static inline struct region call_block(const struct call *call, int rank, int peer, bool sent) {
    const struct row *row = row_of(call);
    const struct region *parts = sent ? call->sends : call->receives, *others = sent ? call->receives : call->sends;
    const char *start = sent ? call->input : call->output;
    if (!(sent ? call_flows(call, rank, peer) : call_flows(call, peer, rank)) || (!start && !parts && !call->own))
        return region_of(NULL, 0);
    if (parts)
        return parts[peer];
    if (!row_is_regular(row))
        return call->own ? *call->own : region_of(start, others ? others[rank].bytes : 0);
    bool cut = (sent ? row->input : row->output) == SHAPE_BLOCKS;
    return region_of(start + (cut ? (size_t)peer * call->bytes : 0), call->bytes);
}

/* What `rank` has for `to`, and its room for what comes from `from`. They are empty where nothing flows. */
static inline struct region call_sent(const struct call *call, int rank, int to) {
    return call_block(call, rank, to, true);
}

static inline struct region call_received(const struct call *call, int rank, int from) {
    return call_block(call, rank, from, false);
}

static inline bool call_accepts(const struct call *call, size_t sent, size_t room) {
    return sent == room || (sent < room && call->takes_less);
}
