#include "os/mpi_abi.h"

#include <dlfcn.h>
#include <stdatomic.h>

struct mpi mpi;

/* Testing a receive that nothing ever matches is the one way of driving progress that works on every library. */
static mpi_handle idle_comm, idle_request;
static char idle_byte;
static atomic_flag testing = ATOMIC_FLAG_INIT;

int mpi_never_copy(mpi_handle handle, int key, void *extra, void *value, void *copy, int *copied) {
    (void)handle, (void)key, (void)extra, (void)value, (void)copy;
    *copied = 0;
    return 0;
}

void mpi_progress(void) {
    mpi_status status;
    int done;
    if (!mpi.running || atomic_flag_test_and_set(&testing))
        return;
    mpi.Test(&idle_request, &done, &status);
    atomic_flag_clear(&testing);
}

/* MPI_Finalize starts by deleting the attributes of COMM_SELF, before it waits for anybody. */
static int on_finalize(mpi_handle comm, int key, void *value, void *extra) {
    (void)comm, (void)key, (void)value, (void)extra;
    mpi_status status;
    if (mpi.finalising)
        mpi.finalising();
    mpi.running = false;
    if (!atomic_flag_test_and_set(&testing)) {
        mpi.Cancel(&idle_request);
        mpi.Wait(&idle_request, &status);
        mpi.Comm_free(&idle_comm);
    }
    return 0;
}

/* The global scope comes first, so that a preloaded profiler sees the calls. */
static void *find(void *extension, const char *name) {
    void *function = dlsym(RTLD_DEFAULT, name);
    return function || !extension ? function : dlsym(extension, name);
}

/* Returns NULL, or the name of the function that is missing or failed. */
const char *mpi_bind(const char *extension_path, const struct mpi_constants *constants) {
    void *extension = dlopen(extension_path, RTLD_LAZY | RTLD_NOLOAD);
    int key;
#define BIND(name, ...)                                                                                                \
    if (!(mpi.name = find(extension, "MPI_" #name)))                                                                   \
        return "MPI_" #name;
    MPI_FUNCTIONS(BIND)
#define BIND_IF_THERE(name, ...) mpi.name = find(extension, "MPI_" #name);
    MPI_NEWER_FUNCTIONS(BIND_IF_THERE)
    if (!(mpi.Allgather_init = find(extension, "MPI_Allgather_init")))
        mpi.Allgather_init = find(extension, "MPIX_Allgather_init");
    mpi.is = *constants;
    /* A split, unlike a duplicate, doesn't copy the user's attributes. */
    if (mpi.Comm_split(mpi.is.comm_self, 0, 0, &idle_comm))
        return "MPI_Comm_split";
    if (mpi.Irecv(&idle_byte, 1, mpi.is.byte, 0, 0, idle_comm, &idle_request))
        return "MPI_Irecv";
    if (mpi.Comm_create_keyval(mpi_never_copy, on_finalize, &key, NULL) ||
        mpi.Comm_set_attr(mpi.is.comm_self, key, NULL))
        return "MPI_Comm_set_attr";
    mpi.running = true;
    return NULL;
}
