/* Which ranks each node has. Nodes are numbered in the order of their lowest ranks, and members in rank order. */
#pragma once

struct nodes {
    int count, smallest, largest; /* the last two count members */
    int *first;                   /* by node, and one more: where its members start in `ranks` */
    int *ranks;
    struct seat {
        int node, member;
    } seats[]; /* by rank */
};

/* From the lowest rank of each rank's node. It is one allocation; NULL if there is no memory. */
struct nodes *nodes_from(const int *lowest, int size);

static inline int nodes_size(const struct nodes *nodes, int node) {
    return nodes->first[node + 1] - nodes->first[node];
}

static inline int nodes_rank(const struct nodes *nodes, int node, int member) {
    return nodes->ranks[nodes->first[node] + member];
}
