#include "mpi/neighbors.h"

#include <stdlib.h>

#include "base/error.h"

bool neighbors_of(mpi_handle comm, int rank, struct neighbors **found) {
    int kind, out = 0, in = 0, code = mpi.Topo_test(comm, &kind);
    bool cartesian = kind == mpi.is.cartesian, distributed = kind == mpi.is.distributed_graph;
    *found = NULL;
    if (code || !(cartesian || distributed || kind == mpi.is.graph))
        return mpi_succeeded(code);
    code = cartesian     ? mpi.Cartdim_get(comm, &out)
           : distributed ? mpi.Dist_graph_neighbors_count(comm, &in, &out, &(int){0})
                         : mpi.Graph_neighbors_count(comm, rank, &out);
    out *= 1 + cartesian;
    struct neighbors *made = malloc(sizeof *made + 2 * (size_t)(out + in) * sizeof(int));
    if (!(*found = made))
        return error_set(ERROR_MEMORY, "out of memory");
    int *to = (int *)(made + 1), *from = distributed ? to + out : to, *weights = to + out + in;
    *made = (struct neighbors){{out, distributed ? in : out}, {to, from}, cartesian};
    for (int axis = 0; cartesian && !code && 2 * axis < out; axis++)
        code = mpi.Cart_shift(comm, axis, 1, &to[2 * axis], &to[2 * axis + 1]);
    if (!cartesian && !code && out + in)
        code = distributed ? mpi.Dist_graph_neighbors(comm, in, from, weights + out, out, to, weights)
                           : mpi.Graph_neighbors(comm, rank, out, to);
    return mpi_succeeded(code);
}
