/* A C program that passes the memory of other_gpu.c: on all ranks, on each alone, and on none. */
#include <assert.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

void *gpu_allocate(size_t bytes);
void gpu_copy(void *to, const void *from, size_t bytes);

enum { COUNT = 20000, BYTES = COUNT * sizeof(int) };

static void check(MPI_Comm comm, int on_gpu, int count) {
    static int values[COUNT];
    int rank, size, *x = on_gpu ? gpu_allocate(BYTES) : malloc(BYTES),
                    *y = on_gpu ? gpu_allocate(BYTES) : malloc(BYTES);
    MPI_Request request;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    for (int k = 0; k < COUNT; k++)
        values[k] = k + rank;
    gpu_copy(x, values, BYTES);
    MPI_Iallreduce(x, y, count, MPI_INT, MPI_MAX, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Allreduce(y, x, count, MPI_INT, MPI_SUM, comm);
    MPI_Iscan(x, y, count, MPI_INT, MPI_SUM, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Bcast(y, count, MPI_INT, size - 1, comm);
    gpu_copy(values, y, BYTES);
    for (int k = 0; k < count; k++)
        assert(values[k] == (k + size - 1) * size * size);
}

int main(void) {
    int level, rank, size;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int who = -1; who <= size; who++) {
        check(MPI_COMM_WORLD, who == -1 || who == rank, 3);
        check(MPI_COMM_WORLD, who == -1 || who == rank, COUNT);
    }
    check(MPI_COMM_SELF, 1, 3);
    if (rank == 0 && getenv("_ACOLL_RULES"))
        puts("passed under acoll");
    return MPI_Finalize();
}
