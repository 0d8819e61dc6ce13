/* Every collective in every form. Each rank writes what it has got to the file PREFIX-RANK. This is C++ too. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { MOST = 4, ROOM = 64 };

int served(void);

static int rank, size, in[ROOM], out[ROOM], calls, unblocked;
static FILE *file;

static void fill(void) {
    for (int k = 0; k < ROOM; k++) {
        in[k] = 10000 * calls + 100 * rank + k;
        out[k] = -in[k];
    }
}

static void show(const char *name, int code, int defined) {
    fprintf(file, "%s %d:", name, code);
    for (int k = 0; k < defined; k++)
        fprintf(file, " %d", out[k]);
    fprintf(file, "\n");
}

#define BLOCKING(form, name, iname, defined, ...)                                                                      \
    fill(), show(#name #form, MPI_##name##form(__VA_ARGS__, comm), defined), calls++
#define NONBLOCKING(form, name, iname, defined, ...)                                                                   \
    fill(), MPI_##iname##form(__VA_ARGS__, comm, &request),                                                            \
        show(#iname #form, MPI_Wait(&request, MPI_STATUS_IGNORE), defined), calls++, unblocked++

/* With `in_place`, the send arguments are nonsense wherever MPI says that they are ignored. */
#define EACH(CALL, form, Count, Place)                                                                                 \
    for (int in_place = 0; in_place < 2; in_place++) {                                                                 \
        Count counts[MOST], pairs[MOST], own = rank + 1, two = in_place ? 0 : 2;                                       \
        Place places[MOST], bytes[MOST];                                                                               \
        MPI_Datatype types[MOST], type = in_place ? MPI_DATATYPE_NULL : MPI_INT;                                       \
        int root = size - 1, stays = in_place && rank == root;                                                         \
        void *from = in_place ? MPI_IN_PLACE : in, *to_root = stays ? MPI_IN_PLACE : in;                               \
        void *from_root = stays ? MPI_IN_PLACE : out;                                                                  \
        for (int k = 0; k < size; k++) {                                                                               \
            counts[k] = k + 1, pairs[k] = (rank + k) % 3, types[k] = MPI_INT;                                          \
            places[k] = 5 * (size - k), bytes[k] = places[k] * (Place)sizeof(int);                                     \
        }                                                                                                              \
        CALL(form, Bcast, Ibcast, ROOM, out, 3, MPI_INT, root);                                                        \
        CALL(form, Gather, Igather, ROOM, to_root, 2, MPI_INT, out, 2, MPI_INT, root);                                 \
        CALL(form, Gatherv, Igatherv, ROOM, to_root, own, MPI_INT, out, counts, places, MPI_INT, root);                \
        CALL(form, Scatter, Iscatter, ROOM, in, 2, MPI_INT, from_root, 2, MPI_INT, root);                              \
        CALL(form, Scatterv, Iscatterv, ROOM, in, counts, places, MPI_INT, from_root, own, MPI_INT, root);             \
        CALL(form, Allgather, Iallgather, ROOM, from, two, type, out, 2, MPI_INT);                                     \
        CALL(form, Allgatherv, Iallgatherv, ROOM, from, own, type, out, counts, places, MPI_INT);                      \
        CALL(form, Alltoall, Ialltoall, ROOM, from, two, type, out, 2, MPI_INT);                                       \
        CALL(form, Alltoallv, Ialltoallv, ROOM, from, pairs, places, type, out, pairs, places, MPI_INT);               \
        CALL(form, Alltoallw, Ialltoallw, ROOM, from, pairs, bytes, types, out, pairs, bytes, types);                  \
        CALL(form, Reduce, Ireduce, ROOM, to_root, out, 3, MPI_INT, MPI_MAX, root);                                    \
        CALL(form, Allreduce, Iallreduce, ROOM, from, out, 3, MPI_INT, MPI_SUM);                                       \
        CALL(form, Reduce_scatter, Ireduce_scatter, rank + 1, from, out, counts, MPI_INT, MPI_BXOR);                   \
        CALL(form, Reduce_scatter_block, Ireduce_scatter_block, 2, from, out, 2, MPI_INT, MPI_MIN);                    \
        CALL(form, Scan, Iscan, ROOM, from, out, 3, MPI_INT, MPI_SUM);                                                 \
        CALL(form, Exscan, Iexscan, rank ? ROOM : 0, from, out, 3, MPI_INT, MPI_SUM);                                  \
    }

static void add_less_one(void *left, void *right, int *count, MPI_Datatype *type) {
    for (int k = 0; k < *count; k++)
        ((int *)right)[k] += ((int *)left)[k] - 1;
    (void)type;
}

/* Ranks may describe the same bytes differently. */
static void with_datatypes(MPI_Comm comm) {
    MPI_Datatype spaced, absolute;
    MPI_Aint address;
    int three = 3;
    MPI_Type_vector(3, 1, 2, MPI_INT, &spaced);
    MPI_Type_commit(&spaced);
    MPI_Get_address(out + 7, &address);
    MPI_Type_create_hindexed(1, &three, &address, MPI_INT, &absolute);
    MPI_Type_commit(&absolute);
    BLOCKING(, Bcast, , ROOM, out, rank ? 1 : 3, rank ? spaced : MPI_INT, 0);
    BLOCKING(, Bcast, , ROOM, rank ? MPI_BOTTOM : out, 1, rank ? absolute : spaced, 0);
    BLOCKING(, Alltoall, , ROOM, in, rank ? 1 : 3, rank ? spaced : MPI_INT, out, 1, spaced);
    BLOCKING(, Allgather, , ROOM, NULL, 0, MPI_INT, NULL, 0, spaced);
    MPI_Type_free(&spaced);
    MPI_Type_free(&absolute);
}

static void with_other_ops(MPI_Comm comm) {
    MPI_Request request;
    MPI_Op op;
    MPI_Op_create(add_less_one, 0, &op);
    BLOCKING(, Allreduce, , ROOM, in, out, 3, MPI_INT, op);
    BLOCKING(, Allreduce, , ROOM, in, out, 3, MPI_2INT, MPI_MAXLOC);
    NONBLOCKING(, , Iallreduce, ROOM, in, out, 3, MPI_INT, op);
    calls--, unblocked--; /* that one is the library's */
    MPI_Op_free(&op);
}

static void on_a_ring(MPI_Comm parent) {
    int behind = (rank + size - 1) % size, ahead = (rank + 1) % size, two = 2, place = 5;
    MPI_Request request;
    MPI_Comm comm;
    MPI_Dist_graph_create_adjacent(parent, 1, &behind, &two, 1, &ahead, &two, MPI_INFO_NULL, 0, &comm);
    BLOCKING(, Neighbor_allgather, , ROOM, in, 2, MPI_INT, out, 2, MPI_INT);
    NONBLOCKING(, , Ineighbor_alltoallv, ROOM, in, &two, &place, MPI_INT, out, &two, &place, MPI_INT);
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
    MPI_Allreduce_init(in, out, 3, MPI_INT, MPI_SUM, comm, MPI_INFO_NULL, &request);
    for (int k = 0; k < 2; k++, calls++, unblocked++) {
        fill();
        MPI_Start(&request);
        show("Allreduce_init", MPI_Wait(&request, MPI_STATUS_IGNORE), ROOM);
    }
    MPI_Request_free(&request);
#endif
    MPI_Comm_free(&comm);
}

/* Returns how many of the calls that acoll has algorithms for went to the library. */
int every_collective(const char *prefix) {
    char path[4096];
    MPI_Comm comm;
    MPI_Request request;
    int before = served();
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    snprintf(path, sizeof path, "%s-%d", prefix, rank);
    file = fopen(path, "w");
    MPI_Barrier(comm);
    MPI_Ibarrier(comm, &request);
    MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
    calls = 2, unblocked = 1;
    EACH(BLOCKING, , int, int)
    EACH(NONBLOCKING, , int, int)
#if MPI_VERSION >= 4
    EACH(BLOCKING, _c, MPI_Count, MPI_Aint)
    EACH(NONBLOCKING, _c, MPI_Count, MPI_Aint)
#endif
    with_datatypes(comm);
    with_other_ops(comm);
    on_a_ring(comm);
    fclose(file);
    MPI_Comm_free(&comm);
    return calls - (served() - before);
}

int main(int argc, char **argv) {
    int level;
    MPI_Init_thread(&argc, &argv, argc > 2 ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &level);
    int passed = every_collective(argv[1]);
    printf("<%d passed on, %d nonblocking>\n", passed, unblocked);
    return MPI_Finalize();
}

#ifdef __cplusplus
}
#endif
