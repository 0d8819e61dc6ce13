#include "profile/report.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mpi/abi.h"
#include "os/clock.h"
#include "profile/record.h"

/* For what the engine doesn't need. */
#define LIBRARY(name, ...) ((int (*)())mpi_symbol("PMPI_" #name))(__VA_ARGS__)

/* The two parts of _ACOLL_PROFILE: see acollpy/dropin/profiling.py. */
static char *programs, *command;
static mpi_handle comm; /* a rank that ends early must not meet a call of the program's */
static int rank, size;
static pid_t owner; /* until it has reported */

__attribute__((constructor)) static void read_variables(void) {
    const char *value = getenv("_ACOLL_PROFILE");
    if (!command && value && (programs = strdup(value)) && (command = strchr(programs, ';')))
        *command++ = 0;
}

/* The others may work on for hours, and a blocking call would spin meanwhile. */
static void meet(void) {
    mpi_handle request = 0;
    mpi_status status;
    int done = LIBRARY(Ibarrier, comm, &request);
    while (!done && !mpi.Test(&request, &done, &status) && !done)
        nap(1000000);
}

/* One rank at a time, so that the first needs no room for all. */
static void collect(FILE *out) {
    mpi_status status;
    for (int k = 1, bytes; k < size; k++) {
        if (LIBRARY(Probe, k, 0, comm, &status) || LIBRARY(Get_count, &status, mpi.is.byte, &bytes))
            continue;
        char *text = malloc((size_t)bytes + 1);
        if (!LIBRARY(Recv, text, bytes, mpi.is.byte, k, 0, comm, &status) && out)
            fwrite(text, 1, (size_t)bytes, out);
        free(text);
    }
}

static void report(void) {
    char *text = NULL;
    size_t bytes = 0;
    FILE *out = open_memstream(&text, &bytes);
    owner = 0;
    if (out) {
        record_finish(out);
        fclose(out);
    }
    if (size > 1) {
        engine_finish(); /* A rank that still waits for this one gets its error, as it would without a profile. */
        meet();
    }
    if (rank) {
        LIBRARY(Ssend, text, (int)bytes, mpi.is.byte, 0, 0, comm);
    } else {
        if ((out = popen(command, "w")))
            fwrite(text, 1, bytes, out);
        else
            perror("acoll run: no profile");
        collect(out);
        if (out)
            pclose(out);
    }
    free(text);
    if (size > 1)
        meet(); /* A launcher may end the job as soon as one rank has exited with a failure. */
}

static int on_finalize(mpi_handle self, int key, void *value, void *extra) {
    (void)self, (void)key, (void)value, (void)extra;
    if (owner == getpid())
        report();
    return mpi.Comm_free(&comm);
}

/* The other ranks may be waiting for this one, so it can't wait for their records. */
__attribute__((destructor)) static void on_exit_without_finalize(void) {
    if (owner == getpid() && size == 1)
        report();
    else if (owner == getpid() && rank == 0)
        fputs("acoll run: no profile, since the program has ended without MPI_Finalize\n", stderr);
}

/* `programs` has runs of "count:label": see acollpy/dropin/programs.py. Returns the length of the list. */
static int list_alike(int *ranks, int world_size, int world_rank) {
    int filled = 0, kept = 0;
    for (int count, label, read; sscanf(programs, "%d:%d%n", &count, &label, &read) == 2; programs += read)
        while (count-- && filled < world_size)
            ranks[filled++] = label;
    for (int k = 0, own = ranks[world_rank]; k < world_size; k++)
        if (ranks[k] == own)
            ranks[kept++] = k;
    return kept;
}

void report_start(void) {
    int initialised = 0, world_size, key, *ranks;
    mpi_handle world = 0, group = 0;
    read_variables();
    if (size || !command || mpi_obstacle() || mpi.Initialized(&initialised) || !initialised ||
        mpi.Comm_size(mpi.is.comm_world, &world_size) || mpi.Comm_rank(mpi.is.comm_world, &rank) ||
        !(ranks = calloc((size_t)world_size, sizeof *ranks)))
        return;
    size = list_alike(ranks, world_size, rank);
    if (!mpi.Comm_group(mpi.is.comm_world, &world) && !LIBRARY(Group_incl, world, size, ranks, &group) &&
        !LIBRARY(Comm_create_group, mpi.is.comm_world, group, 0, &comm) && !mpi.Comm_rank(comm, &rank) &&
        !mpi.Group_free(&group) && !mpi.Group_free(&world) &&
        !mpi.Comm_create_keyval(mpi_never_copy, on_finalize, &key, NULL) &&
        !mpi.Comm_set_attr(mpi.is.comm_self, key, NULL)) {
        owner = getpid();
        record_start();
    }
    free(ranks);
}
