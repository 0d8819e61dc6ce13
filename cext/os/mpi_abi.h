/* The few MPI functions that the engine needs, taken at run time from the library that mpi4py loaded. */
#pragma once
#include "api.h"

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

#define MPI_COLLECTIVE(X, blocking, nonblocking, ...) X(blocking, __VA_ARGS__) X(nonblocking, __VA_ARGS__, mpi_handle *)
#define MPI_COLLECTIVES(X)                                                                                             \
    MPI_COLLECTIVE(X, Allgather, Iallgather, const void *, int, mpi_handle, void *, int, mpi_handle, mpi_handle)       \
    MPI_COLLECTIVE(X, Allgatherv, Iallgatherv, const void *, int, mpi_handle, void *, const int *, const int *,        \
                   mpi_handle, mpi_handle)                                                                             \
    MPI_COLLECTIVE(X, Allreduce, Iallreduce, const void *, void *, int, mpi_handle, mpi_handle, mpi_handle)            \
    MPI_COLLECTIVE(X, Alltoall, Ialltoall, const void *, int, mpi_handle, void *, int, mpi_handle, mpi_handle)         \
    MPI_COLLECTIVE(X, Alltoallv, Ialltoallv, const void *, const int *, const int *, mpi_handle, void *, const int *,  \
                   const int *, mpi_handle, mpi_handle)                                                                \
    MPI_COLLECTIVE(X, Barrier, Ibarrier, mpi_handle)                                                                   \
    MPI_COLLECTIVE(X, Bcast, Ibcast, void *, int, mpi_handle, int, mpi_handle)                                         \
    MPI_COLLECTIVE(X, Exscan, Iexscan, const void *, void *, int, mpi_handle, mpi_handle, mpi_handle)                  \
    MPI_COLLECTIVE(X, Gather, Igather, const void *, int, mpi_handle, void *, int, mpi_handle, int, mpi_handle)        \
    MPI_COLLECTIVE(X, Gatherv, Igatherv, const void *, int, mpi_handle, void *, const int *, const int *, mpi_handle,  \
                   int, mpi_handle)                                                                                    \
    MPI_COLLECTIVE(X, Reduce, Ireduce, const void *, void *, int, mpi_handle, mpi_handle, int, mpi_handle)             \
    MPI_COLLECTIVE(X, Reduce_scatter, Ireduce_scatter, const void *, void *, const int *, mpi_handle, mpi_handle,      \
                   mpi_handle)                                                                                         \
    MPI_COLLECTIVE(X, Reduce_scatter_block, Ireduce_scatter_block, const void *, void *, int, mpi_handle, mpi_handle,  \
                   mpi_handle)                                                                                         \
    MPI_COLLECTIVE(X, Scan, Iscan, const void *, void *, int, mpi_handle, mpi_handle, mpi_handle)                      \
    MPI_COLLECTIVE(X, Scatter, Iscatter, const void *, int, mpi_handle, void *, int, mpi_handle, int, mpi_handle)      \
    MPI_COLLECTIVE(X, Scatterv, Iscatterv, const void *, const int *, const int *, mpi_handle, void *, int,            \
                   mpi_handle, int, mpi_handle)

/* A handle that MPI writes must start as 0, since an int fills only half of it. */
#define MPI_FUNCTIONS(X)                                                                                               \
    MPI_COLLECTIVES(X)                                                                                                 \
    X(Cancel, mpi_handle *)                                                                                            \
    X(Comm_create_keyval, mpi_copy_function *, mpi_delete_function *, int *, void *)                                   \
    X(Comm_free, mpi_handle *)                                                                                         \
    X(Comm_group, mpi_handle, mpi_handle *)                                                                            \
    X(Comm_rank, mpi_handle, int *)                                                                                    \
    X(Comm_set_attr, mpi_handle, int, void *)                                                                          \
    X(Comm_size, mpi_handle, int *)                                                                                    \
    X(Comm_split, mpi_handle, int, int, mpi_handle *)                                                                  \
    X(Comm_test_inter, mpi_handle, int *)                                                                              \
    X(Finalized, int *)                                                                                                \
    X(Grequest_complete, mpi_handle)                                                                                   \
    X(Grequest_start, mpi_query_function *, mpi_free_function *, mpi_cancel_function *, void *, mpi_handle *)          \
    X(Group_free, mpi_handle *)                                                                                        \
    X(Group_translate_ranks, mpi_handle, int, const int *, mpi_handle, int *)                                          \
    X(Initialized, int *)                                                                                              \
    X(Irecv, void *, int, mpi_handle, int, int, mpi_handle, mpi_handle *)                                              \
    X(Isend, const void *, int, mpi_handle, int, int, mpi_handle, mpi_handle *)                                        \
    X(Op_create, mpi_op_function *, int, mpi_handle *)                                                                 \
    X(Pack, const void *, int, mpi_handle, void *, int, int *, mpi_handle)                                             \
    X(Request_free, mpi_handle *)                                                                                      \
    X(Request_get_status, mpi_handle, int *, mpi_status *)                                                             \
    X(Status_set_cancelled, mpi_status *, int)                                                                         \
    X(Status_set_elements, mpi_status *, mpi_handle, int)                                                              \
    X(Test, mpi_handle *, int *, mpi_status *)                                                                         \
    X(Type_commit, mpi_handle *)                                                                                       \
    X(Type_contiguous, int, mpi_handle, mpi_handle *)                                                                  \
    X(Type_create_keyval, mpi_copy_function *, mpi_delete_function *, int *, void *)                                   \
    X(Type_free, mpi_handle *)                                                                                         \
    X(Type_get_attr, mpi_handle, int, void *, int *)                                                                   \
    X(Type_get_contents, mpi_handle, int, int, int, int *, int64_t *, void *)                                          \
    X(Type_get_envelope, mpi_handle, int *, int *, int *, int *)                                                       \
    X(Type_get_extent_x, mpi_handle, int64_t *, int64_t *)                                                             \
    X(Type_get_true_extent_x, mpi_handle, int64_t *, int64_t *)                                                        \
    X(Type_size_x, mpi_handle, int64_t *)                                                                              \
    X(Type_set_attr, mpi_handle, int, void *)                                                                          \
    X(Unpack, const void *, int, int *, void *, int, mpi_handle, mpi_handle)                                           \
    X(Wait, mpi_handle *, mpi_status *)

/* These are NULL with a library from before MPI 4. */
#define MPI_NEWER_FUNCTIONS(X)                                                                                         \
    X(Type_get_contents_c, mpi_handle, int64_t, int64_t, int64_t, int64_t, int *, int64_t *, int64_t *, void *)        \
    X(Type_get_envelope_c, mpi_handle, int64_t *, int64_t *, int64_t *, int64_t *, int *)

extern struct mpi {
#define FIELD(name, ...) int (*name)(__VA_ARGS__);
    MPI_FUNCTIONS(FIELD)
    MPI_NEWER_FUNCTIONS(FIELD)
#undef FIELD
    /* NULL before MPI 4, unless the library has it as an extension. */
    int (*Allgather_init)(const void *, int, mpi_handle, void *, int, mpi_handle, mpi_handle, mpi_handle, mpi_handle *);
    int (*Comm_to_int)(mpi_handle); /* NULL where that is a macro */
    struct mpi_constants is;
    bool running;             /* between mpi_bind and the start of MPI_Finalize */
    void (*finalising)(void); /* called at that start; Python may be gone by then */
} mpi;

/* No message or library call carries more, so that counts fit an int. */
enum { MPI_PIECE = 1 << 30 };

mpi_copy_function mpi_never_copy;

/* Whether this process, and not a parent that forked it, is between MPI_Init and the start of MPI_Finalize. */
bool mpi_is_active(void);

/* Each rank's number in COMM_WORLD, or a negative one if it is of another job. Returns the library's error code. */
int mpi_world_ranks(mpi_handle comm, int size, int *ranks);

/* A number from the communicator's Fortran handle, or 0 if the library has none. */
uint64_t mpi_comm_label(mpi_handle comm);

static inline mpi_handle mpi_read_handle(const void *address) {
    return mpi.is.handle_bytes == 4 ? *(const uint32_t *)address : *(const uintptr_t *)address;
}

static inline void mpi_write_handle(void *address, mpi_handle handle) {
    if (mpi.is.handle_bytes == 4)
        *(uint32_t *)address = (uint32_t)handle;
    else
        *(uintptr_t *)address = handle;
}
