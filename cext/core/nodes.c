#include "core/nodes.h"

#include <stdlib.h>

struct nodes *nodes_from(const int *lowest, int size) {
    struct nodes *nodes = calloc(1, sizeof *nodes + ((size_t)size + 1) * (sizeof(struct seat) + 2 * sizeof(int)));
    if (!nodes)
        return NULL;
    nodes->ranks = (int *)(nodes->seats + size);
    nodes->first = nodes->ranks + size;
    nodes->smallest = size;
    for (int rank = 0; rank < size; rank++) {
        int node = lowest[rank] == rank ? nodes->count++ : nodes->seats[lowest[rank]].node;
        nodes->seats[rank] = (struct seat){node, nodes->first[node + 1]++};
    }
    for (int node = 0; node < nodes->count; node++) {
        int members = nodes->first[node + 1];
        nodes->smallest = members < nodes->smallest ? members : nodes->smallest;
        nodes->largest = members > nodes->largest ? members : nodes->largest;
        nodes->first[node + 1] += nodes->first[node];
    }
    for (int rank = 0; rank < size; rank++)
        nodes->ranks[nodes->first[nodes->seats[rank].node] + nodes->seats[rank].member] = rank;
    return nodes;
}
