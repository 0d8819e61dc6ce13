/* Loops of collectives as a compiled library makes them. Each buffer has `count` numbers for every rank. */
#include <mpi.h>

#define LOOP(name, call)                                                                                               \
    void name(double *sent, double *received, int count, int calls) {                                                  \
        for (int k = 0; k < calls; k++)                                                                                \
            call;                                                                                                      \
    }

LOOP(allreduce, MPI_Allreduce(sent, received, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD))
LOOP(alltoall, MPI_Alltoall(sent, count, MPI_DOUBLE, received, count, MPI_DOUBLE, MPI_COMM_WORLD))
LOOP(allgather, MPI_Allgather(sent, count, MPI_DOUBLE, received, count, MPI_DOUBLE, MPI_COMM_WORLD))
