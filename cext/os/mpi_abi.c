#include "os/mpi_abi.h"

#include <dlfcn.h>
#include <stdatomic.h>

#include "base/hot.h"
#include "os/mark.h"
#include "os/process.h"

struct mpi mpi;
static bool found, left;
static pid_t watcher;
static mpi_handle world_group;

/* Testing a receive that nothing ever matches is the one way of driving progress that works on every library. */
static mpi_handle idle_comm, idle_request;
static char idle_byte;
static atomic_flag testing = ATOMIC_FLAG_INIT;

int mpi_never_copy(mpi_handle handle, int key, void *extra, void *value, void *copy, int *copied) {
    (void)handle, (void)key, (void)extra, (void)value, (void)copy;
    *copied = 0;
    return 0;
}

HOT void mpi_progress(void) {
    mpi_status status;
    int done;
    if (!mpi.running || atomic_flag_test_and_set(&testing))
        return;
    mpi.Test(&idle_request, &done, &status);
    atomic_flag_clear(&testing);
}

void mpi_leave(void) {
    mpi_status status;
    if (left || watcher != process_id())
        return;
    bool bound = mpi.running;
    if (bound && mpi.finalising)
        mpi.finalising();
    left = true;
    mpi.running = false;
    mark_goodbye();
    if (bound)
        mpi.Group_free(&world_group);
    if (bound && !atomic_flag_test_and_set(&testing)) {
        mpi.Cancel(&idle_request);
        mpi.Wait(&idle_request, &status);
        mpi.Comm_free(&idle_comm);
    }
}

/* MPI_Finalize starts by deleting the attributes of COMM_SELF, before it waits for anybody. */
static int on_finalize(mpi_handle comm, int key, void *value, void *extra) {
    (void)comm, (void)key, (void)value, (void)extra;
    mpi_leave();
    return 0;
}

void mpi_watch(intptr_t comm_self) {
    int key;
    if (!watcher && !mpi.Comm_create_keyval(mpi_never_copy, on_finalize, &key, NULL) &&
        !mpi.Comm_set_attr((mpi_handle)comm_self, key, NULL))
        watcher = process_id();
}

bool mpi_is_active(void) {
    int started, ended;
    return found && !left && (!watcher || watcher == process_id()) && !mpi.Initialized(&started) && started &&
           !mpi.Finalized(&ended) && !ended;
}

/* A duplicate of COMM_WORLD shares its group. Open MPI searches the whole of that for each rank that it translates. */
HOT int mpi_world_ranks(mpi_handle comm, int size, int *ranks) {
    enum { AT_ONCE = 64 };
    mpi_handle group = 0;
    int code, own[AT_ONCE];
    if ((code = mpi.Comm_group(comm, &group)))
        return code;
    for (int first = 0; first < size && !code; first += AT_ONCE) {
        int count = size - first < AT_ONCE ? size - first : AT_ONCE;
        for (int k = 0; k < count; k++)
            ranks[first + k] = own[k] = first + k;
        code = group == world_group ? 0 : mpi.Group_translate_ranks(group, count, own, world_group, ranks + first);
    }
    mpi.Group_free(&group);
    return code;
}

HOT uint64_t mpi_comm_label(mpi_handle comm) {
    return mpi.is.handle_bytes == 4 ? comm : mpi.Comm_to_int ? 1 + (uint64_t)(uint32_t)mpi.Comm_to_int(comm) : 0;
}

/* The global scope comes first, so that a preloaded profiler sees the calls. */
static void *find(void *extension, const char *name) {
    void *function = dlsym(RTLD_DEFAULT, name);
    return function || !extension ? function : dlsym(extension, name);
}

const char *mpi_find(const char *extension_path) {
    if (found)
        return NULL;
    void *extension = dlopen(extension_path, RTLD_LAZY | RTLD_NOLOAD);
#define BIND(name, ...)                                                                                                \
    if (!(mpi.name = find(extension, "MPI_" #name)))                                                                   \
        return "MPI_" #name;
    MPI_FUNCTIONS(BIND)
#define BIND_IF_THERE(name, ...) mpi.name = find(extension, "MPI_" #name);
    MPI_NEWER_FUNCTIONS(BIND_IF_THERE)
    if (!(mpi.Allgather_init = find(extension, "MPI_Allgather_init")))
        mpi.Allgather_init = find(extension, "MPIX_Allgather_init");
    if (!(mpi.Comm_to_int = find(extension, "MPI_Comm_c2f")))
        mpi.Comm_to_int = find(extension, "MPI_Comm_toint");
    found = true;
    return NULL;
}

const char *mpi_bind(const struct mpi_constants *constants) {
    if (!watcher)
        return "MPI_Comm_set_attr";
    mpi.is = *constants;
    if (mpi.Comm_group(mpi.is.comm_world, &world_group))
        return "MPI_Comm_group";
    /* A split, unlike a duplicate, doesn't copy the user's attributes. */
    if (mpi.Comm_split(mpi.is.comm_self, 0, 0, &idle_comm))
        return "MPI_Comm_split";
    if (mpi.Irecv(&idle_byte, 1, mpi.is.byte, 0, 0, idle_comm, &idle_request))
        return "MPI_Irecv";
    mpi.running = true;
    return NULL;
}
