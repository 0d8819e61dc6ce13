/* The MPI library that the process has loaded: its functions by their PMPI_ names, and its constants. */
#pragma once
#include <stdatomic.h>

#include "api.h"

/* Handles are pointers or ints, so they are kept in words and passed in registers. */
typedef uintptr_t mpi_handle;

/* Larger than any library's MPI_Status. */
typedef struct {
    _Alignas(8) char bytes[64];
} mpi_status;

typedef int mpi_copy_function(mpi_handle, int key, void *extra, void *value, void *copy, int *copied);
typedef int mpi_delete_function(mpi_handle, int key, void *value, void *extra);
typedef void mpi_op_function(const void *left, void *right, const int *count, const void *type);
typedef int mpi_query_function(void *state, mpi_status *status);
typedef int mpi_free_function(void *state);
typedef int mpi_cancel_function(void *state, int complete);

/* Any of MPI's functions. All their arguments are integers or pointers, and a callee ignores those that it lacks. */
typedef int mpi_function(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t,
                         uintptr_t, uintptr_t, uintptr_t);

enum { MOST_WORDS = 11 };

static inline int mpi_call(mpi_function *function, const uintptr_t *w) {
    return function(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10]);
}

/* A handle that MPI writes must start as 0, since an int fills only half of it. */
#define MPI_FUNCTIONS(X)                                                                                               \
    X(Add_error_code, int, int *)                                                                                      \
    X(Add_error_string, int, const char *)                                                                             \
    X(Cart_shift, mpi_handle, int, int, int *, int *)                                                                  \
    X(Cartdim_get, mpi_handle, int *)                                                                                  \
    X(Comm_c2f, mpi_handle)                                                                                            \
    X(Comm_call_errhandler, mpi_handle, int)                                                                           \
    X(Comm_create_keyval, mpi_copy_function *, mpi_delete_function *, int *, void *)                                   \
    X(Comm_free, mpi_handle *)                                                                                         \
    X(Comm_get_attr, mpi_handle, int, void *, int *)                                                                   \
    X(Comm_get_name, mpi_handle, char *, int *)                                                                        \
    X(Comm_group, mpi_handle, mpi_handle *)                                                                            \
    X(Comm_rank, mpi_handle, int *)                                                                                    \
    X(Comm_remote_size, mpi_handle, int *)                                                                             \
    X(Comm_set_attr, mpi_handle, int, void *)                                                                          \
    X(Comm_size, mpi_handle, int *)                                                                                    \
    X(Comm_split, mpi_handle, int, int, mpi_handle *)                                                                  \
    X(Comm_test_inter, mpi_handle, int *)                                                                              \
    X(Dist_graph_neighbors, mpi_handle, int, int *, int *, int, int *, int *)                                          \
    X(Dist_graph_neighbors_count, mpi_handle, int *, int *, int *)                                                     \
    X(Error_string, int, char *, int *)                                                                                \
    X(Finalized, int *)                                                                                                \
    X(Get_count, const mpi_status *, mpi_handle, int *)                                                                \
    X(Graph_neighbors, mpi_handle, int, int, int *)                                                                    \
    X(Graph_neighbors_count, mpi_handle, int, int *)                                                                   \
    X(Grequest_complete, mpi_handle)                                                                                   \
    X(Grequest_start, mpi_query_function *, mpi_free_function *, mpi_cancel_function *, void *, mpi_handle *)          \
    X(Group_free, mpi_handle *)                                                                                        \
    X(Group_translate_ranks, mpi_handle, int, const int *, mpi_handle, int *)                                          \
    X(Initialized, int *)                                                                                              \
    X(Irecv, void *, int, mpi_handle, int, int, mpi_handle, mpi_handle *)                                              \
    X(Isend, const void *, int, mpi_handle, int, int, mpi_handle, mpi_handle *)                                        \
    X(Op_create, mpi_op_function *, int, mpi_handle *)                                                                 \
    X(Query_thread, int *)                                                                                             \
    X(Reduce_local, const void *, void *, int, mpi_handle, mpi_handle)                                                 \
    X(Request_get_status, mpi_handle, int *, mpi_status *)                                                             \
    X(Send, const void *, int, mpi_handle, int, int, mpi_handle)                                                       \
    X(Status_set_cancelled, mpi_status *, int)                                                                         \
    X(Status_set_elements, mpi_status *, mpi_handle, int)                                                              \
    X(Test, mpi_handle *, int *, mpi_status *)                                                                         \
    X(Topo_test, mpi_handle, int *)                                                                                    \
    X(Type_create_keyval, mpi_copy_function *, mpi_delete_function *, int *, void *)                                   \
    X(Type_free, mpi_handle *)                                                                                         \
    X(Type_get_attr, mpi_handle, int, void *, int *)                                                                   \
    X(Type_get_contents, mpi_handle, int, int, int, int *, int64_t *, void *)                                          \
    X(Type_get_contents_c, mpi_handle, int64_t, int64_t, int64_t, int64_t, int *, int64_t *, int64_t *, void *)        \
    X(Type_get_envelope, mpi_handle, int *, int *, int *, int *)                                                       \
    X(Type_get_envelope_c, mpi_handle, int64_t *, int64_t *, int64_t *, int64_t *, int *)                              \
    X(Type_get_extent_x, mpi_handle, int64_t *, int64_t *)                                                             \
    X(Type_get_name, mpi_handle, char *, int *)                                                                        \
    X(Type_get_true_extent_x, mpi_handle, int64_t *, int64_t *)                                                        \
    X(Type_set_attr, mpi_handle, int, void *)                                                                          \
    X(Type_size_x, mpi_handle, int64_t *)                                                                              \
    X(Wait, mpi_handle *, mpi_status *)

/* The predefined ones come first. */
enum combiner {
    NAMED,
    F90_INTEGER,
    F90_REAL,
    F90_COMPLEX,
    VALUE_INDEX,
    DUP,
    RESIZED,
    CONTIGUOUS,
    VECTOR,
    HVECTOR,
    INDEXED,
    HINDEXED,
    INDEXED_BLOCK,
    HINDEXED_BLOCK,
    STRUCT,
    SUBARRAY,
    DARRAY,
    COMBINERS
};

struct mpi_constants {
    mpi_handle null_comm, comm_world, comm_self, null_request, null_type, byte;
    mpi_handle types[TYPE_OTHER], ops[OP_AVG];   /* bool as bytes has bitwise ops too; the half types have no handle */
    mpi_handle maxloc, minloc, no_reductions[3]; /* the last are MPI_REPLACE, MPI_NO_OP and MPI_OP_NULL */
    int cartesian, graph, distributed_graph;
    uintptr_t in_place;
    int handle_bytes, other_error, argument_error, root, thread_multiple, order_c, distribute_block, distribute_none;
    int default_block, combiners[COMBINERS];
};

extern struct mpi {
#define FIELD(name, ...) int (*name)(__VA_ARGS__);
    MPI_FUNCTIONS(FIELD) /* those with _c are NULL before MPI 4, and Comm_c2f where it is a macro */
#undef FIELD
    mpi_function *collectives[COLLECTIVES][2]; /* blocking and nonblocking */
    struct mpi_constants is;
    mpi_handle handle_mask;     /* of the bits that count in an argument */
    uintptr_t code, code_bytes; /* where the library lies */
    _Atomic bool running;       /* from mpi_start to mpi_stop, and not in a forked child */
    bool threads;               /* whether any thread may call MPI at any time */
    bool frees_at_once;         /* a communicator's attributes go in MPI_Comm_free, whatever is in flight */
    int world_rank, world_size;
} mpi;

/* No message or library call carries more, so that counts fit an int. */
enum { MPI_PIECE = 1 << 30 };

/* A function of the library. NULL if it lacks that, or if none is loaded. */
void *mpi_symbol(const char *name);

/* Once mpi_obstacle has found none, and MPI has been initialised. It returns the library's error code. */
int mpi_start(void);
void mpi_stop(void);

/* For a communicator of acoll's that goes in one of the library's callbacks, which may not call the library. */
void mpi_free_later(mpi_handle comm);
void mpi_free_due(void);

int mpi_never_copy(mpi_handle handle, int key, void *extra, void *value, void *copy, int *copied);

/* Each rank's number in COMM_WORLD, or a negative one if it is of another job. Returns the library's error code. */
int mpi_world_ranks(mpi_handle comm, int size, int *ranks);

/* Sets the thread's error from a code that isn't 0. */
bool mpi_succeeded(int code);

static inline mpi_handle mpi_read_handle(const void *address) {
    return mpi.is.handle_bytes == 4 ? *(const uint32_t *)address : *(const uintptr_t *)address;
}

static inline mpi_handle mpi_handle_at(const void *array, size_t index) {
    return mpi_read_handle((const char *)array + index * (size_t)mpi.is.handle_bytes);
}

static inline void mpi_write_handle(void *address, mpi_handle handle) {
    if (mpi.is.handle_bytes == 4)
        *(uint32_t *)address = (uint32_t)handle;
    else
        *(uintptr_t *)address = handle;
}
