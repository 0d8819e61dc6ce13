// Kernels that see the buffers of all ranks and wait for nobody: the hosts synchronise before and after them.
//
// A thread owns one offset within the blocks, and reads each place there before it writes it. So all work in place.

struct Direct {
    uint64 bytes; // of each block
    int32 ranks, op, root, unused;
    struct {
        const char *input;
        char *output;
        uint64 pitch; // from one block to the next
    } rank[DIRECT_RANKS];
};

#define FOR_EACH_OFFSET(at, bytes)                                                                                     \
    for (uint64 at = 16 * thread_number(); at < (bytes); at += 16ull * THREADS * gridDim.x)

INLINE Vector fold_block(const Direct &call, int block, uint64 at, int size) {
    Vector first = load(call.rank[0].input + block * call.rank[0].pitch + at, size);
    Vector second = load(call.rank[1].input + block * call.rank[1].pitch + at, size);
    Total total(first);
    total.add(second, call.op);
    for (int k = 2; k < call.ranks; k++)
        total.add(load(call.rank[k].input + block * call.rank[k].pitch + at, size), call.op);
    return total.result(call.op, call.ranks);
}

extern "C" __global__ void __launch_bounds__(THREADS) allreduce(const Direct call) {
    FOR_EACH_OFFSET(at, call.bytes) {
        int size = size_at(at, call.bytes);
        Vector result = fold_block(call, 0, at, size);
        for (int k = 0; k < call.ranks; k++)
            store(call.rank[k].output + at, result, size);
    }
}

// In place, each result overwrites a block 0, and those are read first.
extern "C" __global__ void __launch_bounds__(THREADS) reduce_scatter_block(const Direct call) {
    FOR_EACH_OFFSET(at, call.bytes) {
        int size = size_at(at, call.bytes);
        for (int k = 0; k < call.ranks; k++)
            store(call.rank[k].output + at, fold_block(call, k, at, size), size);
    }
}

// The grid has a row for each source.
extern "C" __global__ void __launch_bounds__(THREADS) allgather(const Direct call) {
    FOR_EACH_OFFSET(at, call.bytes) {
        int size = size_at(at, call.bytes);
        Vector vector = load(call.rank[blockIdx.y].input + at, size);
        for (int k = 0; k < call.ranks; k++)
            store(call.rank[k].output + blockIdx.y * call.rank[k].pitch + at, vector, size);
    }
}

// Row a of the grid swaps blocks between rank a and the ranks up to half way round, so each pair has one owner.
extern "C" __global__ void __launch_bounds__(THREADS) alltoall(const Direct call) {
    int a = blockIdx.y, farthest = (call.ranks - (2 * a >= call.ranks)) / 2;
    FOR_EACH_OFFSET(at, call.bytes) {
        int size = size_at(at, call.bytes);
        for (int distance = 0; distance <= farthest; distance++) {
            int b = (a + distance) % call.ranks;
            uint64 in_a = b * call.rank[a].pitch + at, in_b = a * call.rank[b].pitch + at;
            Vector from_a = load(call.rank[a].input + in_a, size);
            if (distance)
                store(call.rank[a].output + in_a, load(call.rank[b].input + in_b, size), size);
            store(call.rank[b].output + in_b, from_a, size);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) bcast(const Direct call) {
    FOR_EACH_OFFSET(at, call.bytes) {
        int size = size_at(at, call.bytes);
        Vector vector = load(call.rank[call.root].input + at, size);
        for (int k = 0; k < call.ranks; k++)
            if (k != call.root)
                store(call.rank[k].output + at, vector, size);
    }
}
