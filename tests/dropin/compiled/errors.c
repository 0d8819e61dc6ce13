/* Wrong calls, under the error handler that the argument names. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

static int handled;

static void count_error(MPI_Comm *comm, int *code, ...) { (void)comm, (void)code, handled++; }

static void show(const char *what, int code) {
    char text[MPI_MAX_ERROR_STRING];
    int length, kind;
    MPI_Error_class(code, &kind);
    MPI_Error_string(code, text, &length);
    const char *name = kind == MPI_ERR_OTHER   ? "OTHER"
                       : kind == MPI_ERR_ROOT  ? "ROOT"
                       : kind == MPI_ERR_COUNT ? "COUNT"
                       : kind == MPI_ERR_TYPE  ? "TYPE"
                       : kind == MPI_ERR_OP    ? "OP"
                                               : "?";
    printf("<%s: %s, handled %d: %.200s>\n", what, name, handled, kind == MPI_ERR_OTHER ? text : "");
    handled = 0;
}

int main(int argc, char **argv) {
    MPI_Comm comm, other;
    MPI_Errhandler handler;
    MPI_Request request;
    double in[2] = {1, 1}, out[2];
    int rank, level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_create_errhandler(count_error, &handler);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    if (!strcmp(argv[1], "own")) {
        MPI_Comm_set_errhandler(comm, handler);
#ifdef OPEN_MPI /* MPICH's wheel checks no arguments. */
        show("root", MPI_Bcast(in, 1, MPI_DOUBLE, 2, comm));
        show("count", MPI_Allreduce(in, out, -1, MPI_DOUBLE, MPI_SUM, comm));
        show("type", MPI_Allgather(in, 1, MPI_DOUBLE, out, 1, MPI_DATATYPE_NULL, comm));
        show("op", MPI_Allreduce(in, out, 1, MPI_DOUBLE, MPI_BXOR, comm));
#endif
        MPI_Comm_dup(comm, &other);
        MPI_Barrier(other);
        MPI_Iallreduce(in, out, 1 + rank, MPI_DOUBLE, MPI_SUM, other, &request);
        show("request", MPI_Wait(&request, MPI_STATUS_IGNORE));
    }
    show("mismatch", MPI_Allreduce(in, out, 1 + rank, MPI_DOUBLE, MPI_SUM, comm));
    return MPI_Finalize();
}
