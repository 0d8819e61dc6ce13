// Kernels that each rank launches for itself, and that wait for each other on flags in the ranks' workspaces.
//
// A thread block talks only to the peers' blocks of the same number. It counts its own rounds in device memory, so a
// launch has the same arguments each time, and a CUDA graph can replay it. A new workspace is all zeros.

struct Flagged {
    const char *input;
    char *output;
    uint64 bytes;
    volatile int32 *fault; // in host memory
    uint64 patience;       // in nanoseconds
    int32 rank, ranks, op, tile;
    char *workspace[FLAGGED_RANKS];
};

struct Header {
    uint32 rounds[BLOCKS];
    uint32 arrived[BLOCKS][FLAGGED_RANKS];
};
static_assert(sizeof(Header) <= HEADER_BYTES, "the header must fit");

INLINE Header *header_of(const Flagged &call, int rank) { return (Header *)call.workspace[rank]; }
INLINE Vector *slots_of(const Flagged &call, int rank) { return (Vector *)(call.workspace[rank] + HEADER_BYTES); }

// Ends the kernel with an error rather than let the program go on with a wrong result.
struct Spin {
    uint32 turns = 0;
    uint64 started = 0;

    INLINE void turn(const Flagged &call, int peer) {
        if (++turns % 256)
            return;
        uint64 now = nanoseconds();
        started = started ? started : now;
        if ((int64)(now - started) > (int64)call.patience) {
            *call.fault = peer + 1;
            __threadfence_system();
            __trap();
        }
    }
};

// A packet is a word with 4 bytes of data and a flag, so a vector takes two slots. The receiver clears them again.
// Two inboxes are enough: a block starts round r + 2 only after it has heard from every peer in round r + 1, whose
// kernel of round r has then ended.
const uint64 FULL = 1ull << 32;

INLINE Vector *packet_slots(const Flagged &call, int owner, int sender, uint32 round) {
    uint64 inbox = (round % 2 * call.ranks + sender) * 2ull * BLOCKS * THREADS;
    return slots_of(call, owner) + inbox + 2 * blockIdx.x * THREADS + threadIdx.x;
}

INLINE void send_packets(Vector *to, uint64 data) { store_words(to, FULL | (uint32)data, FULL | data >> 32); }

INLINE uint64 receive_packets(const Flagged &call, Vector *from, int sender) {
    uint64 first, second;
    for (Spin spin; load_words(from, first, second), !(first & second & FULL);)
        spin.turn(call, sender);
    store_words(from, 0, 0);
    return (uint32)first | second << 32;
}

INLINE uint32 next_round(const Flagged &call) {
    uint32 *rounds = &header_of(call, call.rank)->rounds[blockIdx.x], round = *rounds;
    __syncthreads();
    if (threadIdx.x == 0)
        *rounds = round + 1;
    return round;
}

INLINE void send_to_peers(const Flagged &call, Vector mine, uint32 round) {
    for (int distance = 1; distance < call.ranks; distance++) {
        Vector *slots = packet_slots(call, (call.rank + distance) % call.ranks, call.rank, round);
        send_packets(slots, mine.low);
        send_packets(slots + THREADS, mine.high);
    }
}

INLINE Vector vector_of(const Flagged &call, int sender, Vector mine, uint32 round) {
    if (sender == call.rank)
        return mine;
    Vector *slots = packet_slots(call, call.rank, sender, round), theirs;
    theirs.low = receive_packets(call, slots, sender);
    theirs.high = receive_packets(call, slots + THREADS, sender);
    return theirs;
}

// A thread for each vector, and no block without one.
extern "C" __global__ void __launch_bounds__(THREADS) packet_allreduce(const Flagged call) {
    uint32 round = next_round(call);
    uint64 at = 16 * thread_number();
    if (at >= call.bytes)
        return;
    int size = size_at(at, call.bytes);
    Vector mine = load(call.input + at, size);
    send_to_peers(call, mine, round);
    Total total(vector_of(call, 0, mine, round));
    for (int k = 1; k < call.ranks; k++)
        total.add(vector_of(call, k, mine, round), call.op);
    store(call.output + at, total.result(call.op, call.ranks), size);
}

extern "C" __global__ void __launch_bounds__(THREADS) packet_allgather(const Flagged call) {
    uint32 round = next_round(call);
    uint64 at = 16 * thread_number();
    if (at >= call.bytes)
        return;
    int size = size_at(at, call.bytes);
    Vector mine = load(call.input + at, size);
    send_to_peers(call, mine, round);
    for (int k = 0; k < call.ranks; k++)
        store(call.output + k * call.bytes + at, vector_of(call, k, mine, round), size);
}

// A barrier of this block and its peers, which also makes their writes visible. A peer is at most one round ahead.
INLINE void meet(const Flagged &call, uint32 round) {
    int peer = threadIdx.x;
    __syncthreads();
    if (peer < call.ranks) {
        store_release(&header_of(call, peer)->arrived[blockIdx.x][call.rank], round);
        const uint32 *flag = &header_of(call, call.rank)->arrived[blockIdx.x][peer];
        for (Spin spin; (int32)(load_acquire(flag) - round) < 0;)
            spin.turn(call, peer);
    }
    __syncthreads();
}

enum Shot { SCATTER, GATHER };

INLINE Vector *tile_slots(const Flagged &call, int owner, Shot shot, int sender) {
    return slots_of(call, owner) + ((uint64)(2 * blockIdx.x + shot) * call.ranks + sender) * TILE;
}

// For this thread's vectors `k` of the tile of `rank`, which lie `at` bytes into the buffers.
#define FOR_TILE_OF(rank)                                                                                              \
    for (uint64 k = threadIdx.x, at = start + 16 * ((rank) * call.tile + k); k < (uint64)call.tile && at < call.bytes; \
         k += THREADS, at += 16 * THREADS)

// Each block takes a tile for each rank at a time. Blocks drift apart, so one's transfers hide another's waits.
// One set of slots is enough: whoever writes a shot's slots has met the peers since they last read them.
extern "C" __global__ void __launch_bounds__(THREADS) two_shot_allreduce(const Flagged call) {
    uint32 *rounds = &header_of(call, call.rank)->rounds[blockIdx.x], round = *rounds;
    uint64 stretch = 16ull * call.tile * call.ranks;
    for (uint64 start = blockIdx.x * stretch; start < call.bytes; start += gridDim.x * stretch) {
        for (int distance = 1; distance <= call.ranks; distance++) {
            int peer = (call.rank + distance) % call.ranks;
            FOR_TILE_OF(peer) {
                tile_slots(call, peer, SCATTER, call.rank)[k] = load(call.input + at, size_at(at, call.bytes));
            }
        }
        meet(call, ++round);
        FOR_TILE_OF(call.rank) {
            Total total(tile_slots(call, call.rank, SCATTER, 0)[k]);
            for (int peer = 1; peer < call.ranks; peer++)
                total.add(tile_slots(call, call.rank, SCATTER, peer)[k], call.op);
            Vector result = total.result(call.op, call.ranks);
            for (int distance = 1; distance <= call.ranks; distance++)
                tile_slots(call, (call.rank + distance) % call.ranks, GATHER, call.rank)[k] = result;
        }
        meet(call, ++round);
        for (int peer = 0; peer < call.ranks; peer++) {
            FOR_TILE_OF(peer) {
                store(call.output + at, tile_slots(call, call.rank, GATHER, peer)[k], size_at(at, call.bytes));
            }
        }
    }
    if (threadIdx.x == 0)
        *rounds = round;
}
