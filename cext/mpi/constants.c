#include "mpi/constants.h"

#include <dlfcn.h>
#include <stdio.h>

// clang-format off

/* Also that of Intel MPI, Cray MPICH, MVAPICH and ParaStation. */
static const struct mpi_constants mpich = {
    .null_comm = 0x04000000, .comm_world = 0x44000000, .comm_self = 0x44000001, .null_request = 0x2c000000,
    .null_type = 0x0c000000, .byte = 0x4c00010d,
    .types = {0x4c00013b, 0x4c000137, 0x4c00013b, 0x4c000238, 0x4c00023c, 0x4c000439, 0x4c00043d, 0x4c00083a,
              0x4c00083e, 0, 0, 0x4c00040a, 0x4c00080b, 0x4c00100c, 0x4c000840, 0x4c001041, 0x4c002042},
    .ops = {0x58000003, 0x58000004, 0x58000002, 0x58000001, 0x58000005, 0x58000007, 0x58000009, 0x58000006,
            0x58000008, 0x5800000a},
    .maxloc = 0x5800000c, .minloc = 0x5800000b, .no_reductions = {0x5800000d, 0x5800000e, 0x18000000},
    .cartesian = 2, .graph = 1, .distributed_graph = 3,
    .in_place = UINTPTR_MAX, .handle_bytes = 4, .other_error = 15, .argument_error = 12, .root = -3, .thread_multiple = 3,
    .order_c = 56, .distribute_block = 121, .distribute_none = 123, .default_block = -49767,
    .combiners = {1, 17, 15, 16, 20, 2, 18, 3, 4, 6, 7, 9, 10, 19, 12, 13, 14},
};

/* That of the MPI 5 standard. */
static const struct mpi_constants standard = {
    .null_comm = 0x100, .comm_world = 0x101, .comm_self = 0x102, .null_request = 0x180, .null_type = 0x200,
    .byte = 0x247,
    .types = {0x241, 0x240, 0x241, 0x248, 0x249, 0x250, 0x251, 0x258, 0x259, 0, 0, 0x210, 0x214, 0x220, 0x212, 0x216,
              0x224},
    .ops = {0x21, 0x24, 0x22, 0x23, 0x30, 0x31, 0x32, 0x28, 0x29, 0x2a},
    .maxloc = 0x39, .minloc = 0x38, .no_reductions = {0x3c, 0x3d, 0x20},
    .cartesian = 211, .graph = 212, .distributed_graph = 213,
    .in_place = 1, .handle_bytes = 8, .other_error = 16, .argument_error = 13, .root = -4, .thread_multiple = 4096,
    .order_c = 12, .distribute_block = 17, .distribute_none = 16, .default_block = 19,
    .combiners = {101, 115, 113, 114, 117, 102, 116, 103, 104, 105, 106, 107, 108, 109, 110, 111, 112},
};

/* Its handles are the addresses of objects. */
static const struct mpi_constants open_mpi = {
    .cartesian = 1, .graph = 2, .distributed_graph = 3,
    .in_place = 1, .handle_bytes = 8, .other_error = 16, .argument_error = 13, .root = -4, .thread_multiple = 3,
    .order_c = 0, .distribute_block = 0, .distribute_none = 2, .default_block = -1,
    .combiners = {0, 16, 14, 15, 19, 1, 17, 2, 3, 5, 6, 8, 9, 18, 11, 12, 13},
};
static const char *const open_mpi_types[TYPE_OTHER] = {
    "uint8_t", "int8_t", "uint8_t", "int16_t", "uint16_t", "int32_t", "uint32_t", "int64_t", "uint64_t", NULL, NULL,
    "float", "double", "long_double", "c_float_complex", "c_double_complex", "c_long_double_complex",
};
static const char *const open_mpi_ops[OP_AVG] = {
    "sum", "prod", "min", "max", "land", "lor", "lxor", "band", "bor", "bxor",
};

// clang-format on

/* An executable has its own copy of each object that it names, and the library uses that. */
static mpi_handle object(void *library, const char *prefix, const char *name) {
    char symbol[64];
    snprintf(symbol, sizeof symbol, "ompi_%s%s", prefix, name);
    void *copy = dlsym(RTLD_DEFAULT, symbol);
    return (mpi_handle)(copy ? copy : dlsym(library, symbol));
}

static void learn_objects(void *library, struct mpi_constants *constants) {
    constants->null_comm = object(library, "mpi_", "comm_null");
    constants->comm_world = object(library, "mpi_", "comm_world");
    constants->comm_self = object(library, "mpi_", "comm_self");
    constants->null_request = object(library, "", "request_null");
    constants->null_type = object(library, "mpi_", "datatype_null");
    constants->byte = object(library, "mpi_", "byte");
    for (int k = 0; k < TYPE_OTHER; k++)
        constants->types[k] = open_mpi_types[k] ? object(library, "mpi_", open_mpi_types[k]) : 0;
    for (int k = 0; k < OP_AVG; k++)
        constants->ops[k] = object(library, "mpi_op_", open_mpi_ops[k]);
    constants->maxloc = object(library, "mpi_op_", "maxloc");
    constants->minloc = object(library, "mpi_op_", "minloc");
    for (int k = 0; k < 3; k++)
        constants->no_reductions[k] = object(library, "mpi_op_", (const char *[]){"replace", "no_op", "null"}[k]);
}

bool constants_learn(void *library, struct mpi_constants *constants) {
    int (*abi_version)(int *, int *) = dlsym(library, "PMPI_Abi_get_version"), major = -1, minor;
    if (abi_version && !abi_version(&major, &minor) && major >= 1) {
        *constants = standard;
    } else if (dlsym(library, "ompi_mpi_comm_world")) {
        *constants = open_mpi;
        learn_objects(library, constants);
    } else if (dlsym(library, "MPIR_Dup_fn")) { /* what its mpi.h calls MPI_COMM_DUP_FN */
        *constants = mpich;
    } else {
        return false;
    }
    return major <= 1;
}
