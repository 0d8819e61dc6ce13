/* An MPI program that links libacoll, with no Python in its process. It makes every collective in every form, short and
 * long, and in place. Each must give the right result, and be the engine's own work. */
#include <mpi.h>

#include "example.h"

static uint64_t served(int collective) {
    uint64_t calls = 0;
    for (const struct counter *counter = counter_newest(); counter; counter = counter->next)
        for (int transport = 0; counter->collective == collective && transport < TRANSPORTS; transport++)
            calls += transport == BY_MPI ? 0 : counter->calls[transport];
    return calls;
}

enum form { BLOCKING, NONBLOCKING, PERSISTENT, FORMS };

#define CALL(number, blocking, nonblocking, ...)                                                                       \
    case number:                                                                                                       \
        return form == BLOCKING      ? MPI_##blocking(__VA_ARGS__)                                                     \
               : form == NONBLOCKING ? MPI_##nonblocking(__VA_ARGS__, request)                                         \
                                     : MPI_##blocking##_init(__VA_ARGS__, MPI_INFO_NULL, request)

static int call(const struct example *e, MPI_Comm comm, enum form form, MPI_Request *request) {
    const int n = e->count, *sends = e->send_counts, *receives = e->receive_counts, *from = e->send_starts,
              *to = e->receive_starts, root = e->root;
    const void *in = e->in_place ? MPI_IN_PLACE : e->input;
    void *out = e->output;
    MPI_Datatype t = MPI_UINT32_T;
    static MPI_Datatype types[MOST_RANKS];
    static int from_byte[MOST_RANKS], to_byte[MOST_RANKS];
    static MPI_Aint from_far[MOST_RANKS], to_far[MOST_RANKS];
    for (int k = 0; k < e->size; k++)
        types[k] = t, from_far[k] = from_byte[k] = 4 * from[k], to_far[k] = to_byte[k] = 4 * to[k];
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
        CALL(NEIGHBOR_ALLGATHER, Neighbor_allgather, Ineighbor_allgather, in, n, t, out, n, t, comm);
        CALL(NEIGHBOR_ALLGATHERV, Neighbor_allgatherv, Ineighbor_allgatherv, in, e->sent, t, out, receives, to, t,
             comm);
        CALL(NEIGHBOR_ALLTOALL, Neighbor_alltoall, Ineighbor_alltoall, in, n, t, out, n, t, comm);
        CALL(NEIGHBOR_ALLTOALLV, Neighbor_alltoallv, Ineighbor_alltoallv, in, sends, from, t, out, receives, to, t,
             comm);
        CALL(NEIGHBOR_ALLTOALLW, Neighbor_alltoallw, Ineighbor_alltoallw, in, sends, from_far, types, out, receives,
             to_far, types, comm);
    case COLLECTIVES:
        break;
    }
    return MPI_ERR_OTHER;
}

/* A persistent request runs twice. */
static void try(struct example *e, MPI_Comm comm, enum form form, bool in_place) {
    MPI_Request request = MPI_REQUEST_NULL;
    e->root = (int)(++e->salt / (2 * FORMS) % (unsigned)e->size);
    for (int round = 0; round <= (form == PERSISTENT); round++) {
        uint64_t before = served(e->collective);
        example_fill(e, in_place && e->collective < NEIGHBOR_ALLGATHER);
        CHECK(round || !call(e, comm, form, &request), "the call");
        CHECK((form != PERSISTENT || !MPI_Start(&request)) && !MPI_Wait(&request, MPI_STATUS_IGNORE), "the request");
        example_check(e);
        CHECK(served(e->collective) == before + 1, "collective %d of %d in form %d", e->collective, e->count, form);
    }
    if (form == PERSISTENT)
        MPI_Request_free(&request);
}

int main(int argc, char **argv) {
    static const int counts[] = {3, 700, MOST_COUNT}, all[MOST_RANKS] = {0, 1, 2, 3, 4, 5},
                     ones[MOST_RANKS] = {1, 1, 1, 1, 1, 1};
    int level, rank, size;
    MPI_Comm comm;
    CHECK(redirect_later_loads(), "libacoll");
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    struct example e = example_create(rank, size);
    /* Where all ranks are neighbours, a call among neighbours gives what the one among all does. */
    MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, size, all, ones, size, all, ones, MPI_INFO_NULL, 0, &comm);
    for (e.collective = 0; e.collective < COLLECTIVES; e.collective++) {
        for (size_t k = 0; k < 2 * FORMS * sizeof counts / sizeof *counts; k++) {
            e.count = counts[k / (2 * FORMS)];
            try(&e, comm, k % FORMS, k / FORMS % 2);
        }
    }
    example_free(&e);
    MPI_Comm_free(&comm);
    MPI_Finalize();
    if (rank == 0)
        printf("%d collectives on %d ranks: right\n", COLLECTIVES, size);
}
