/* An MPI program that links libacoll, with no Python in its process. It makes every collective, blocking and not, short
 * and long, and in place. Each must give the right result, and be the engine's own work. */
#include <mpi.h>

#include "example.h"

static uint64_t served(int collective) {
    uint64_t calls = 0;
    for (const struct counter *counter = counter_newest(); counter; counter = counter->next)
        for (int transport = 0; counter->collective == collective && transport < TRANSPORTS; transport++)
            calls += transport == BY_MPI ? 0 : counter->calls[transport];
    return calls;
}

#define CALL(number, blocking, nonblocking, ...)                                                                       \
    case number:                                                                                                       \
        return request ? MPI_##nonblocking(__VA_ARGS__, request) : MPI_##blocking(__VA_ARGS__)

static int call(const struct example *e, MPI_Comm comm, MPI_Request *request) {
    const int n = e->count, *sends = e->send_counts, *receives = e->receive_counts, *from = e->send_starts,
              *to = e->receive_starts, root = e->root;
    const void *in = e->in_place ? MPI_IN_PLACE : e->input;
    void *out = e->output;
    MPI_Datatype t = MPI_UINT32_T;
    static MPI_Datatype types[MOST_RANKS];
    static int from_byte[MOST_RANKS], to_byte[MOST_RANKS];
    for (int k = 0; k < e->size; k++)
        types[k] = t, from_byte[k] = 4 * from[k], to_byte[k] = 4 * to[k];
    switch ((enum collective)e->collective) {
        CALL(ALLGATHER, Allgather, Iallgather, in, n, t, out, n, t, comm);
        CALL(ALLGATHERV, Allgatherv, Iallgatherv, in, e->sent, t, out, receives, to, t, comm);
        CALL(ALLREDUCE, Allreduce, Iallreduce, in, out, n, t, MPI_SUM, comm);
        CALL(ALLTOALL, Alltoall, Ialltoall, in, n, t, out, n, t, comm);
        CALL(ALLTOALLV, Alltoallv, Ialltoallv, in, sends, from, t, out, receives, to, t, comm);
        CALL(ALLTOALLW, Alltoallw, Ialltoallw, in, sends, from_byte, types, out, receives, to_byte, types, comm);
        CALL(BARRIER, Barrier, Ibarrier, comm);
        CALL(BCAST, Bcast, Ibcast, out, n, t, root, comm);
        CALL(EXSCAN, Exscan, Iexscan, in, out, n, t, MPI_SUM, comm);
        CALL(GATHER, Gather, Igather, in, n, t, out, n, t, root, comm);
        CALL(GATHERV, Gatherv, Igatherv, in, e->sent, t, out, receives, to, t, root, comm);
        CALL(REDUCE, Reduce, Ireduce, in, out, n, t, MPI_SUM, root, comm);
        CALL(REDUCE_SCATTER, Reduce_scatter, Ireduce_scatter, in, out, sends, t, MPI_SUM, comm);
        CALL(REDUCE_SCATTER_BLOCK, Reduce_scatter_block, Ireduce_scatter_block, in, out, n, t, MPI_SUM, comm);
        CALL(SCAN, Scan, Iscan, in, out, n, t, MPI_SUM, comm);
        CALL(SCATTER, Scatter, Iscatter, in, n, t, out, n, t, root, comm);
        CALL(SCATTERV, Scatterv, Iscatterv, in, sends, from, t, out, e->received, t, root, comm);
    default:
        break;
    }
    return MPI_ERR_OTHER;
}

static void try(struct example *e, MPI_Comm comm, bool nonblocking, bool in_place) {
    MPI_Request request = MPI_REQUEST_NULL;
    uint64_t before = served(e->collective);
    e->root = (int)(++e->salt / 4 % (unsigned)e->size);
    example_fill(e, in_place);
    CHECK(!call(e, comm, nonblocking ? &request : NULL) && !MPI_Wait(&request, MPI_STATUS_IGNORE), "the call");
    example_check(e);
    CHECK(served(e->collective) == before + 1, "the library got collective %d of %d", e->collective, e->count);
}

int main(int argc, char **argv) {
    static const int counts[] = {3, 700, MOST_COUNT};
    int level, rank, size;
    MPI_Comm comm;
    CHECK(redirect_later_loads(), "libacoll");
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    struct example e = example_create(rank, size);
    for (e.collective = 0; e.collective < NEIGHBOR_ALLGATHER; e.collective++) {
        for (size_t k = 0; k < 4 * sizeof counts / sizeof *counts; k++) {
            e.count = counts[k / 4];
            try(&e, comm, k & 1, k & 2);
        }
    }
    example_free(&e);
    MPI_Comm_free(&comm);
    MPI_Finalize();
    if (rank == 0)
        printf("%d collectives on %d ranks: right\n", NEIGHBOR_ALLGATHER, size);
}
