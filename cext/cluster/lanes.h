/* Who leads which lane in a call, and the trees along which leaders talk. */
#pragma once
#include "transport/channel.h"

/* A shorter message spends much of its time on being a message, on any network. */
enum { LANE_BYTES = 32 << 10, LANE_PASS_BYTES = 512 << 10 };

/* Nodes are counted from the root's here. The root leads lane 0, and in other nodes member k leads lane k. */
struct lanes {
    const struct nodes *nodes;
    int count, own; /* `own` is the one that this rank leads, or -1 */
    int here;       /* this rank's node */
    int root_node, root_member;
};

/* For a call in which about `bytes` leave or enter a node. */
void lanes_open(const struct context *context, struct lanes *lanes, int root, size_t bytes);

static inline int lanes_node(const struct lanes *lanes, int node) {
    return (lanes->root_node + node) % lanes->nodes->count;
}

/* The leader of a lane: its number as a member, and its rank. */
static inline int lanes_member(const struct lanes *lanes, int node, int lane) {
    return node ? lane : (lanes->root_member + lane) % nodes_size(lanes->nodes, lanes->root_node);
}

static inline int lanes_rank(const struct lanes *lanes, int node, int lane) {
    return nodes_rank(lanes->nodes, lanes_node(lanes, node), lanes_member(lanes, node, lane));
}

/* A lane's slice of a vector. It holds whole elements. */
static inline struct region lanes_slice(const struct lanes *lanes, int lane, const char *start, size_t bytes) {
    size_t share = round_up(divide_up(bytes, (size_t)lanes->count), 64), before = least((size_t)lane * share, bytes);
    return region_of(start + before, least(share, bytes - before));
}

/* This node's place in a tree whose top is node 0. */
struct tree {
    int parent; /* or -1 */
    int count, children[32];
};

/* The quickest for one message. A child's subtree has the nodes from it up to the previous child. */
struct tree tree_binomial(const struct lanes *lanes);

/* For a vector: where it is long, a binary tree, in which no node sends more than two copies. */
struct tree tree_for(const struct lanes *lanes, size_t bytes);

/* What a leader holds for all members of its node: these regions, one after another. */
struct holding {
    const struct region *regions;
    size_t bytes;
};

/* Each of the first `count` leaders copies its holding to the same regions of the other members. One leader alone
 * waits only for room. */
bool lanes_share(struct context *context, const struct lanes *lanes, int count, const struct holding *holdings);

/* The same for the slices of a vector. */
bool lanes_share_slices(struct context *context, const struct lanes *lanes, char *start, size_t bytes);
