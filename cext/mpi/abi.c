#include "mpi/abi.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/hot.h"
#include "mpi/constants.h"
#include "os/mark.h"

struct mpi mpi;
static void *_Atomic library;
static mpi_handle world_group;

/* Testing a receive that stays unmatched is the one way of driving progress that works on every library. */
static mpi_handle idle_comm, idle_request;
static char idle_byte;
static atomic_flag testing = ATOMIC_FLAG_INIT;

/* mpi4py loads it with RTLD_LOCAL, so each loaded object is asked for a function that nobody interposes. */
static void *find_library(void) {
    struct link_map *object = NULL;
    Dl_info home;
    dlinfo(dlopen(NULL, RTLD_LAZY), RTLD_DI_LINKMAP, &object);
    for (void *function = NULL; object; object = object->l_next) {
        void *handle = *object->l_name ? dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD) : NULL;
        if (handle) {
            function = dlsym(handle, "PMPI_Initialized");
            dlclose(handle);
        }
        if (function && dladdr(function, &home))
            return dlopen(home.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    }
    return NULL;
}

void *mpi_symbol(const char *name) { return library || (library = find_library()) ? dlsym(library, name) : NULL; }

static int measure_code(struct dl_phdr_info *object, size_t size, void *function) {
    (void)size;
    for (int k = 0; k < object->dlpi_phnum; k++) {
        mpi.code = object->dlpi_addr + object->dlpi_phdr[k].p_vaddr;
        mpi.code_bytes = object->dlpi_phdr[k].p_memsz;
        if (object->dlpi_phdr[k].p_type == PT_LOAD && (uintptr_t)function - mpi.code < mpi.code_bytes)
            return 1;
    }
    return 0;
}

static const char *obstacle;

static void *required(const char *name) {
    void *function = mpi_symbol(name);
    if (!function && !strstr(name, "_c2f") && strcmp(strrchr(name, '_'), "_c"))
        obstacle = "it is from before MPI 3";
    return function;
}

static void bind_library(void) {
#define BIND(name, ...) mpi.name = required("PMPI_" #name);
    MPI_FUNCTIONS(BIND)
#define BIND_COLLECTIVE(number, function, method, ...)                                                                 \
    mpi.collectives[number][false] = required("PMPI_" #method);                                                        \
    mpi.collectives[number][true] = required("PMPI_I" #function);
    EACH_SIGNATURE(BIND_COLLECTIVE)
    if (!constants_learn(library, &mpi.is))
        obstacle = "its ABI is none of Open MPI's, MPICH's and the standard's";
    mpi.frees_at_once = mpi_symbol("ompi_mpi_comm_world");
    mpi.handle_mask = mpi.is.handle_bytes == 4 ? UINT32_MAX : UINTPTR_MAX;
    dl_iterate_phdr(measure_code, mpi.Initialized);
}

const char *mpi_obstacle(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!library && !mpi_symbol("PMPI_Initialized"))
        return "it is no shared library";
    pthread_once(&once, bind_library);
    return obstacle;
}

bool mpi_takes_gpu_memory(void) {
    static const char *const queries[] = {"MPIX_Query_cuda_support", "MPIX_Query_rocm_support",
                                          "MPIX_Query_hip_support", "MPIX_Query_ze_support"};
    static const char *const switches[] = {"MPICH_GPU_SUPPORT_ENABLED", "I_MPI_OFFLOAD", "MV2_USE_CUDA",
                                           "MV2_USE_ROCM"};
    for (size_t k = 0; k < sizeof queries / sizeof *queries; k++) {
        int (*query)(void) = dlsym(RTLD_DEFAULT, queries[k]);
        if (((query || (query = mpi_symbol(queries[k]))) && query() == 1) ||
            (getenv(switches[k]) && atoi(getenv(switches[k])) > 0))
            return true;
    }
    return false;
}

/* Such a job counts on the library's own errors when a rank dies. */
bool mpi_tolerates_faults(void) {
    const char *values[] = {getenv("OMPI_MCA_mpi_ft_enable"), getenv("MPIR_CVAR_ENABLE_FT")};
    for (int k = 0; k < 2; k++)
        if (values[k] && *values[k] && strcasestr("1 true yes on", values[k]))
            return true;
    return false;
}

int mpi_start(void) {
    int code, level;
    /* A split, unlike a duplicate, doesn't copy the user's attributes. */
    if ((code = mpi.Query_thread(&level)) || (code = mpi.Comm_rank(mpi.is.comm_world, &mpi.world_rank)) ||
        (code = mpi.Comm_size(mpi.is.comm_world, &mpi.world_size)) ||
        (code = mpi.Comm_group(mpi.is.comm_world, &world_group)) ||
        (code = mpi.Comm_split(mpi.is.comm_self, 0, 0, &idle_comm)) ||
        (code = mpi.Irecv(&idle_byte, 1, mpi.is.byte, 0, 0, idle_comm, &idle_request)))
        return code;
    mpi.threads = level == mpi.is.thread_multiple;
    mark_set(mark_place(MARK_PRESENT, mpi.world_rank, 0), 0);
    mpi.running = true;
    return 0;
}

static struct due {
    struct due *next;
    mpi_handle comm;
} *_Atomic due;

void mpi_free_later(mpi_handle comm) {
    struct due *added = malloc(sizeof *added);
    if (added)
        for (*added = (struct due){due, comm}; !atomic_compare_exchange_weak(&due, &added->next, added);)
            ;
}

void mpi_free_due(void) {
    for (struct due *each = due ? atomic_exchange(&due, NULL) : NULL, *next; each; free(each), each = next) {
        next = each->next;
        mpi.Comm_free(&each->comm);
    }
}

/* libfabric's LNX provider crashes if a receive is cancelled, so it gets its message. */
void mpi_stop(void) {
    mpi_status status;
    mpi.running = false;
    mark_set(mark_place(MARK_LEFT, mpi.world_rank, 0), 0);
    mpi_free_due();
    mpi.Group_free(&world_group);
    while (atomic_flag_test_and_set(&testing))
        ;
    mpi.Send("", 1, mpi.is.byte, 0, 0, idle_comm);
    mpi.Wait(&idle_request, &status);
    mpi.Comm_free(&idle_comm);
}

bool mpi_has_left(int world_rank) { return mark_read(mark_place(MARK_LEFT, world_rank, 0)) >= 0; }

HOT void mpi_progress(void) {
    mpi_status status;
    int done;
    if (!mpi.running || atomic_flag_test_and_set_explicit(&testing, memory_order_acquire))
        return;
    mpi.Test(&idle_request, &done, &status);
    atomic_flag_clear_explicit(&testing, memory_order_release);
}

int mpi_never_copy(mpi_handle handle, int key, void *extra, void *value, void *copy, int *copied) {
    (void)handle, (void)key, (void)extra, (void)value, (void)copy;
    *copied = 0;
    return 0;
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

bool mpi_succeeded(int code) {
    if (!code)
        return true;
    char text[1024] = "";
    mpi.Error_string(code, text, &(int){0});
    return error_set(ERROR_OTHER, "the MPI library failed: %s", text);
}
