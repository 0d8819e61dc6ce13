#include "interpose/collectives.h"

#include <string.h>

#include "base/hot.h"
#include "engine/persistent.h"
#include "interpose/duplicates.h"

/* Where a call has its arguments. That of a buffer is followed by its counts, and its displacements if it has parts. */
struct places {
    int buffers[2], counts[2], types[2]; /* sent and received */
    int op, root, comm;
};

static inline struct places places_of(const struct row *row) {
    if (row->input == SHAPE_NONE)
        return (struct places){.comm = 0};
    if (row->in_place == IN_PLACE_ALWAYS)
        return (struct places){{0, 0}, {1, 1}, {2, 2}, .root = 3, .comm = 4};
    if (row->reduces)
        return (struct places){{0, 1}, {2, 2}, {3, 3}, 4, 5, 5 + row_is_rooted(row)};
    int second = 3 + shape_has_parts(row->input), end = second + 3 + shape_has_parts(row->output);
    return (struct places){{0, second}, {1, second + 1}, {second - 1, end - 1}, 0, end, end + row_is_rooted(row)};
}

struct reader {
    const uintptr_t *words;
    bool large;
    int rank, size;
    const struct neighbors *neighbors; /* in a collective among them */
};

static inline int blocks_in(const struct reader *reader, int which) {
    return reader->neighbors ? reader->neighbors->degrees[which] : reader->size;
}

/* How many items a call may need beside its arguments. */
static inline size_t room_for(const struct reader *reader, int collective) {
    bool uneven =
        collective_rows[collective].input >= SHAPE_SLICES || collective_rows[collective].output >= SHAPE_SLICES;
    return uneven ? (size_t)(blocks_in(reader, 0) + blocks_in(reader, 1)) : 0;
}

static inline int64_t count_in(const struct reader *reader, int place) {
    return reader->large ? (int64_t)reader->words[place] : (int)reader->words[place];
}

static inline int64_t entry_in(const struct reader *reader, int place, int k) {
    return reader->large ? ((const int64_t *)reader->words[place])[k] : ((const int *)reader->words[place])[k];
}

/* The readers return false for what the library would refuse, which it then does in its own way. */
static inline bool read_items(struct items *items, uintptr_t address, int64_t count, const struct datatype *type) {
    *items = (struct items){address, (size_t)count, type};
    return type && (count == 0 || (count > 0 && type != &datatype_null && (address || type->low || !type->size)));
}

static inline const struct datatype *type_in(const struct reader *reader, int place) {
    return datatype_of(reader->words[place] & mpi.handle_mask);
}

static bool read_parts(const struct reader *reader, const struct places *at, int which, bool typed,
                       struct items *parts) {
    const uintptr_t *words = reader->words;
    int counts = at->counts[which];
    const struct datatype *type = typed ? NULL : type_in(reader, at->types[which]);
    bool valid = words[counts] && words[counts + 1] && (typed ? words[at->types[which]] != 0 : type != NULL);
    for (int k = 0; valid && k < blocks_in(reader, which); k++) {
        bool absent = reader->neighbors && reader->neighbors->ranks[which][k] < 0; /* its block may be anything */
        int64_t count = absent ? 0 : entry_in(reader, counts, k),
                offset = typed && reader->neighbors ? ((const int64_t *)words[counts + 1])[k]
                                                    : entry_in(reader, counts + 1, k) * (typed ? 1 : type->extent);
        if (typed)
            type = count ? datatype_of(mpi_handle_at((void *)words[at->types[which]], (size_t)k)) : &datatype_null;
        valid = read_items(&parts[k], words[at->buffers[which]] + (uintptr_t)offset, count, type);
    }
    return valid;
}

static bool read_slices(const struct reader *reader, int place, const struct datatype *type, size_t *slices,
                        int64_t *sum) {
    bool valid = type && reader->words[place];
    for (int k = *sum = 0; valid && k < reader->size; k++) {
        *sum += entry_in(reader, place, k);
        slices[k] = (size_t)entry_in(reader, place, k) * type->size;
        valid = entry_in(reader, place, k) >= 0;
    }
    return valid;
}

static inline bool read_side(const struct reader *reader, const struct row *row, const struct places *at, int which,
                             int shape, struct arguments *a, struct items *room) {
    struct side *side = which ? &a->receive : &a->send;
    uintptr_t address = reader->words[at->buffers[which]];
    int64_t count = count_in(reader, at->counts[which]) * (shape == SHAPE_BLOCKS ? blocks_in(reader, which) : 1);
    if (address == mpi.is.in_place || !blocks_in(reader, which))
        return !blocks_in(reader, which);
    if (shape_has_parts(shape)) {
        side->parts = room + which * blocks_in(reader, 0);
        return read_parts(reader, at, which, shape == SHAPE_TYPES, room + which * blocks_in(reader, 0));
    }
    const struct datatype *type = row->reduces ? a->operand : type_in(reader, at->types[which]);
    if (row->input == SHAPE_SLICES) {
        if (!read_slices(reader, at->counts[which], type, (size_t *)room, &count))
            return false;
        a->slices = (size_t *)room;
        count = shape == SHAPE_SLICES ? count : entry_in(reader, at->counts[which], reader->rank);
    }
    return read_items(&side->whole, address, count, type);
}

static inline bool read_call(const struct reader *reader, int collective, struct arguments *a, struct items *room) {
    const struct row *row = &collective_rows[collective];
    const struct places at = places_of(row);
    *a = (struct arguments){collective, .root = row_is_rooted(row) ? (int)reader->words[at.root] : 0,
                            .neighbors = reader->neighbors, .as_mpi = true};
    if (row->flow == FLOW_NEIGHBORS && !reader->neighbors)
        return false;
    if (row->input == SHAPE_NONE || (unsigned)a->root >= (unsigned)reader->size)
        return row->input == SHAPE_NONE;
    while (row->reduces && a->op < OP_OTHER &&
           (a->op == OP_AVG || mpi.is.ops[a->op] != (reader->words[at.op] & mpi.handle_mask)))
        a->op++;
    if (row->reduces) {
        a->other_op = reader->words[at.op] & mpi.handle_mask;
        a->operand = type_in(reader, at.types[0]);
    }
    bool is_root = reader->rank == a->root, stays = row->in_place == IN_PLACE_STAYS;
    bool sends = row->flow != FLOW_FROM_ROOT || is_root, receives = row->flow != FLOW_TO_ROOT || is_root;
    a->in_place =
        row->in_place == IN_PLACE_ALWAYS || (sends && receives && reader->words[at.buffers[stays]] == mpi.is.in_place);
    if (a->in_place)
        *(stays ? &receives : &sends) = false;
    else if (row->flow == FLOW_BELOW_SELF && reader->rank == 0)
        receives = false;
    int output = a->in_place && row->in_place == IN_PLACE_START ? row->input : row->output;
    return (!sends || read_side(reader, row, &at, 0, row->input, a, room)) &&
           (!receives || read_side(reader, row, &at, 1, output, a, room));
}

static int pass(struct name *name, uintptr_t *words);

static bool narrow(const uintptr_t *words, int place, int count, int *to) {
    const int64_t *from = (const int64_t *)words[place];
    bool fits = true;
    for (int k = 0; from && k < count; k++)
        fits &= (to[k] = (int)from[k]) == from[k];
    return fits;
}

/* mpi4py calls a form with large counts wherever it finds one, so ours has to do without the library's. Only the counts
 * that matter on this rank are valid. Arrays must outlast a nonblocking call, though libraries read them at once. */
static int pass_narrowed(struct name *name, uintptr_t *words) {
    static int *_Atomic kept[1024];
    static _Atomic unsigned next;
    const struct row *row = &collective_rows[name->detail];
    const struct places at = places_of(row);
    mpi_handle comm = words[at.comm];
    struct neighbors *neighbors = NULL;
    int between = 0, rank = 0, size = 0, code;
    if ((code = mpi.Comm_test_inter(comm, &between)) || (code = mpi.Comm_rank(comm, &rank)) ||
        (code = (between && !row->reduces ? mpi.Comm_remote_size : mpi.Comm_size)(comm, &size)))
        return code;
    if (row->flow == FLOW_NEIGHBORS && !between)
        neighbors_of(comm, rank, &neighbors);
    size = row->flow == FLOW_NEIGHBORS ? 0 : size;
    int sizes[] = {neighbors ? neighbors->degrees[0] : size, neighbors ? neighbors->degrees[1] : size};
    int *arrays = malloc((2 * (size_t)(sizes[0] + sizes[1]) + 1) * sizeof *arrays), *to = arrays;
    bool fits = arrays, off_root = row_is_rooted(row) && (int)words[at.root] != (between ? mpi.is.root : rank);
    free(neighbors);
    for (int which = 0; fits && which < 2 - (at.counts[0] == at.counts[1]); which++) {
        int shape = which ? row->output : row->input, place = at.counts[which];
        bool unused =
            (shape != SHAPE_ONE && off_root) || (!row->reduces && words[at.buffers[which]] == mpi.is.in_place);
        int lists = shape == SHAPE_SLICES || (shape == SHAPE_TYPES && row->flow == FLOW_NEIGHBORS) ? 1 : 2;
        for (int k = 0; !unused && shape >= SHAPE_SLICES && k < lists; k++, to += sizes[which]) {
            fits &= narrow(words, place + k, sizes[which], to);
            words[place + k] = words[place + k] ? (uintptr_t)to : 0;
        }
        fits &= unused || shape >= SHAPE_SLICES || (int64_t)words[place] == (int)words[place];
    }
    if (fits)
        code = pass(name - 2, words);
    else
        mpi.Comm_call_errhandler(comm, code = mpi.is.argument_error);
    free(name->form != BLOCKING ? atomic_exchange(&kept[next++ % 1024], arrays) : arrays);
    return code;
}

static int pass(struct name *name, uintptr_t *words) {
    if (name->form == PERSISTENT && !name->large && !pass_find(name))
        return error_set(ERROR_OTHER, "this MPI library has no %s", name->text),
               pass_error(words[places_of(&collective_rows[name->detail]).comm]);
    return !name->large || pass_find(name) || mpi_obstacle() ? pass_on(name, words) : pass_narrowed(name, words);
}

struct owned {
    struct posted posted;
    struct items room[];
};

static void free_owned(struct posted *posted) {
    arguments_close(&posted->prepared);
    collective_forget(posted);
    free(posted);
}

static enum outcome post(struct communicator *communicator, const struct reader *reader, int collective,
                         void *request) {
    struct owned *owned = malloc(sizeof *owned + room_for(reader, collective) * sizeof *owned->room);
    mpi_handle handle;
    if (!owned)
        return error_set(ERROR_MEMORY, "out of memory");
    struct posted *posted = memset(&owned->posted, 0, offsetof(struct posted, prepared));
    posted->finished = free_owned;
    posted->prepared.regions = NULL;
    enum outcome outcome = request && read_call(reader, collective, &posted->prepared.arguments, owned->room) &&
                                   arguments_prepare(&posted->prepared, reader->rank, reader->size) == FIT
                               ? collective_post(communicator, posted, &handle)
                               : OUTCOME_PASSED;
    if (outcome == OUTCOME_DONE)
        mpi_write_handle(request, handle);
    else
        free_owned(posted);
    return outcome;
}

static inline enum outcome run(struct communicator *communicator, const struct reader *reader, int collective) {
    enum { FEW = 128 };
    struct items few[FEW], *room = few;
    struct prepared prepared;
    enum outcome outcome = OUTCOME_PASSED;
    if (room_for(reader, collective) > FEW && !(room = malloc(room_for(reader, collective) * sizeof *room)))
        return error_set(ERROR_MEMORY, "out of memory");
    if (read_call(reader, collective, &prepared.arguments, room)) {
        enum fitness fitness = arguments_prepare(&prepared, reader->rank, reader->size);
        outcome = fitness == UNFIT ? OUTCOME_ERROR : collective_run(communicator, &prepared, fitness);
        arguments_close(&prepared);
    }
    if (room != few)
        free(room);
    return outcome;
}

static struct communicator *served(uintptr_t word) {
    mpi_handle handle = word & mpi.handle_mask;
    struct communicator *communicator = handle && handle != mpi.is.null_comm ? communicator_of(handle, true) : NULL;
    return communicator && communicator->standing != STANDING_LIBRARY ? communicator : NULL;
}

static void reach_hidden_names(void) { redirect_loaded(); }

/* The library checks the arguments, and its request is the one that the program holds. */
static int make_persistent(struct name *name, struct communicator *communicator, struct reader *reader,
                           const uintptr_t *comm) {
    uintptr_t words[MOST_WORDS];
    struct persistent *made;
    int code = pass(name, memcpy(words, reader->words, sizeof words));
    if (code || !persistent_create(communicator, room_for(reader, name->detail), &made))
        return code ? code : pass_error(*comm);
    if (!made)
        return 0;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, reach_hidden_names);
    reader->neighbors = reader->neighbors ? made->own->neighbors : NULL;
    persistent_keep(made, mpi_read_handle((void *)comm[2]),
                    read_call(reader, name->detail, &made->posted.prepared.arguments, made->room));
    return 0;
}

HOT int collectives_serve(struct name *name, uintptr_t *words) {
    const uintptr_t *comm = &words[places_of(&collective_rows[name->detail]).comm];
    struct communicator *communicator = pass_serves() ? served(*comm) : NULL;
    if (!communicator)
        return pass(name, words);
    struct reader reader = {words, name->large, communicator->context.rank, communicator->context.size,
                            is_neighborly(name->detail) ? communicator->neighbors : NULL};
    if (name->form == PERSISTENT)
        return make_persistent(name, communicator, &reader, comm);
    enum outcome outcome = name->form == NONBLOCKING ? post(communicator, &reader, name->detail, (void *)comm[1])
                                                     : run(communicator, &reader, name->detail);
    return outcome == OUTCOME_DONE ? 0 : outcome == OUTCOME_PASSED ? pass(name, words) : pass_error(*comm);
}

int collectives_note_duplicate(struct name *name, uintptr_t *words) {
    struct communicator *communicator = mpi.running ? served(*words) : NULL;
    if (communicator && communicator->standing == STANDING_NEW)
        communicator->duplicating = true;
    /* mpi4py calls what it finds, and hints may be ignored. */
    int code = name->detail && !pass_find(name)
                   ? pass_on(name - 2, (uintptr_t[MOST_WORDS]){words[0], words[2], words[3]})
                   : pass_on(name, words);
    if (!code && !mpi_obstacle())
        duplicates_add(mpi_read_handle((void *)words[2 + name->detail]));
    return code;
}

/* Many programs make only nonblocking calls among neighbours, which would never set the communicator up. Where its
 * parent is set up, all ranks are known to run under acoll. */
int collectives_make_topology(struct name *name, uintptr_t *words) {
    int code = pass_on(name, words);
    struct communicator *parent = !code && pass_serves() ? served(*words) : NULL;
    struct communicator *made =
        parent && parent->standing == STANDING_READY ? served(mpi_read_handle((void *)words[name->detail])) : NULL;
    if (made && collective_enter(made) == OUTCOME_DONE)
        communicator_exit(made);
    return code;
}
