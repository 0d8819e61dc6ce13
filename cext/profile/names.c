/* The names that are timed. Each is there as MPI_, and as PMPI_, which Fortran's bindings call. */
#include <pthread.h>
#include <string.h>

#include "interpose/names.h"
#include "profile/record.h"
#include "profile/report.h"

/* mpi4py calls any name that it finds. So these are all of MPI 3, but for the forms with large counts. Those are listed
 * with the places of their counts, and do without the library's. A datatype follows the first count of a SIZED one. */
// clang-format off
#define PLAIN(kind, name) NAME(name, kind, name, false, false, 0, 0)
#define COUNTED(kind, name, sized, ...) \
    NAME(name, kind, name, false, sized, __VA_ARGS__) NAME(name##_c, kind, name, false, sized, __VA_ARGS__)
#define SIZED(kind, name, ...) COUNTED(kind, name, true, __VA_ARGS__)
#define UNSIZED(kind, name, ...) COUNTED(kind, name, false, __VA_ARGS__)
#define SERVED(name) NAME(name, collectives, name, true, false, 0, 0) NAME(name##_c, collectives, name, true, false, 0, 0)
#define COLLECTIVE(number, function, method, ...) SERVED(method) SERVED(I##function)
#define SEND(name) SIZED(messages, name, 1, 0)
#define RECEIVE(name) UNSIZED(messages, name, 1, 0)
#define FILE_ACCESS(verb) \
    SIZED(files, File_##verb, 2, 0) SIZED(files, File_##verb##_all, 2, 0) SIZED(files, File_##verb##_shared, 2, 0) \
    SIZED(files, File_##verb##_at, 3, 0) SIZED(files, File_##verb##_at_all, 3, 0)
#define FILE_IN_TURNS(verb) \
    SIZED(files, File_##verb##_ordered, 2, 0) SIZED(files, File_##verb##_ordered_begin, 2, 0) \
    SIZED(files, File_##verb##_all_begin, 2, 0) SIZED(files, File_##verb##_at_all_begin, 3, 0) \
    PLAIN(files, File_##verb##_ordered_end) PLAIN(files, File_##verb##_all_end) PLAIN(files, File_##verb##_at_all_end)
#define WINDOW(name) PLAIN(one-sided, Win_##name)
#define MAKER(name) PLAIN(communicators, name)
#define EACH_NAME \
    PLAIN(, Init) PLAIN(, Init_thread) EACH_SIGNATURE(COLLECTIVE) \
    SEND(Send) SEND(Ssend) SEND(Bsend) SEND(Rsend) SEND(Isend) SEND(Issend) SEND(Ibsend) SEND(Irsend) \
    SEND(Sendrecv_replace) SIZED(messages, Sendrecv, 1, 6) RECEIVE(Recv) RECEIVE(Irecv) RECEIVE(Mrecv) RECEIVE(Imrecv) \
    PLAIN(messages, Probe) PLAIN(messages, Iprobe) PLAIN(messages, Mprobe) PLAIN(messages, Improbe) \
    PLAIN(messages, Start) PLAIN(messages, Startall) \
    PLAIN(waits, Wait) PLAIN(waits, Waitall) PLAIN(waits, Waitany) PLAIN(waits, Waitsome) PLAIN(waits, Test) \
    PLAIN(waits, Testall) PLAIN(waits, Testany) PLAIN(waits, Testsome) PLAIN(waits, Request_get_status) \
    SIZED(one-sided, Put, 1, 5) SIZED(one-sided, Get, 1, 5) SIZED(one-sided, Accumulate, 1, 5) \
    SIZED(one-sided, Rput, 1, 5) SIZED(one-sided, Rget, 1, 5) SIZED(one-sided, Raccumulate, 1, 5) \
    SIZED(one-sided, Get_accumulate, 4, 1, 8) SIZED(one-sided, Rget_accumulate, 4, 1, 8) \
    PLAIN(one-sided, Fetch_and_op) PLAIN(one-sided, Compare_and_swap) UNSIZED(one-sided, Win_create, 2, 0) \
    UNSIZED(one-sided, Win_allocate, 1, 0) UNSIZED(one-sided, Win_allocate_shared, 1, 0) WINDOW(create_dynamic) \
    WINDOW(free) WINDOW(fence) WINDOW(start) WINDOW(complete) WINDOW(post) WINDOW(wait) WINDOW(test) WINDOW(sync) \
    WINDOW(lock) WINDOW(lock_all) WINDOW(unlock) WINDOW(unlock_all) WINDOW(flush) WINDOW(flush_all) \
    WINDOW(flush_local) WINDOW(flush_local_all) \
    FILE_ACCESS(read) FILE_ACCESS(write) FILE_ACCESS(iread) FILE_ACCESS(iwrite) FILE_IN_TURNS(read) \
    FILE_IN_TURNS(write) PLAIN(files, File_open) PLAIN(files, File_close) PLAIN(files, File_delete) \
    PLAIN(files, File_set_view) PLAIN(files, File_set_size) PLAIN(files, File_preallocate) PLAIN(files, File_sync) \
    PLAIN(files, File_seek_shared) \
    MAKER(Comm_dup) MAKER(Comm_dup_with_info) MAKER(Comm_idup) MAKER(Comm_split) MAKER(Comm_split_type) \
    MAKER(Comm_create) MAKER(Comm_create_group) MAKER(Comm_free) MAKER(Comm_disconnect) MAKER(Comm_spawn) \
    MAKER(Comm_spawn_multiple) MAKER(Comm_accept) MAKER(Comm_connect) MAKER(Intercomm_create) MAKER(Intercomm_merge) \
    MAKER(Cart_create) MAKER(Cart_sub) MAKER(Graph_create) MAKER(Dist_graph_create) MAKER(Dist_graph_create_adjacent)

/* A function may read more arguments than its caller has passed, as long as it makes nothing of them. */
#define WORDS(X) X(0), X(1), X(2), X(3), X(4), X(5), X(6), X(7), X(8), X(9), X(10), X(11), X(12)
// clang-format on
#define PARAMETER(k) uintptr_t w##k
#define OWN(k) w##k
#define GIVEN(k) words[k]
typedef int any_function(WORDS(PARAMETER));

struct entry {
    struct name name;
    any_function *ours;
    struct function function;
    bool large, sized;
    uint8_t counts[3];
    any_function *_Atomic next;
    struct name *in_libacoll;
    bool narrows; /* `next` is the form with ints */
};

#define NAME(name, ...) ONE(MPI_##name, __VA_ARGS__) ONE(PMPI_##name, __VA_ARGS__)

#define ONE(symbol, ...) any_function symbol;
EACH_NAME
#undef ONE

#define ONE(symbol, ...) symbol##_number,
enum { EACH_NAME ENTRIES };
#undef ONE

#define ONE(symbol, kind, base, served, is_sized, ...)                                                                 \
    {{.text = #symbol},      symbol, {#base, #kind, served}, sizeof #symbol > sizeof "PMPI_" #base, is_sized,          \
     .counts = {__VA_ARGS__}},
static struct entry entries[ENTRIES] = {EACH_NAME};
#undef ONE

/* Where libacoll rewrites a loaded object's calls, it is to send them here. */
static void stand_before_libacoll(void) {
    for (struct entry *entry = entries; entry < entries + ENTRIES; entry++) {
        if ((entry->in_libacoll = (struct name *)names_find(entry->name.text))) {
            entry->next = (void *)entry->in_libacoll->ours;
            entry->in_libacoll->ours = (void *)entry->ours;
        }
    }
}

__attribute__((constructor)) static void load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, stand_before_libacoll);
}

/* The form with ints is two entries earlier. pass_on has the words for a name that no library has. */
static void find_next(struct entry *entry) {
    load();
    void *next = entry->next ? (void *)entry->next : pass_find(&entry->name);
    if (!next && (entry->narrows = entry->large))
        next = pass_find(&entry[-2].name);
    if (!next)
        pass_on(&entry->name, NULL);
    entry->next = next;
}

static int call(const struct entry *entry, const uintptr_t *words) {
    for (int k = 0; entry->narrows && k < 3; k++)
        if (entry->counts[k] && (int64_t)words[entry->counts[k]] != (int)words[entry->counts[k]])
            return mpi.is.argument_error;
    return entry->next(WORDS(GIVEN));
}

static int64_t bytes_in(const struct entry *entry, const uintptr_t *words) {
    const uintptr_t *count = words + *entry->counts;
    int64_t items = entry->large ? (int64_t)*count : (int)*count, size = 0;
    mpi_handle type = count[1] & mpi.handle_mask;
    return items && (type == mpi.is.null_type || mpi.Type_size_x(type, &size)) ? -1 : items * size;
}

static int serve(struct entry *entry, const uintptr_t *words, const void *caller) {
    if (!entry->next)
        find_next(entry);
    if (pass_is_inner(caller))
        return entry->in_libacoll ? pass_on(entry->in_libacoll, words) : call(entry, words);
    bool timed = record_begin((struct origin){&entry->function, caller});
    int code = call(entry, words);
    if (entry->sized && !code)
        record_bytes(&entry->function, bytes_in(entry, words));
    if (timed)
        record_end(code);
    if (!*entry->function.kind && !code)
        report_start();
    return code;
}

#define ONE(symbol, ...)                                                                                               \
    int symbol(WORDS(PARAMETER)) {                                                                                     \
        return serve(&entries[symbol##_number], (uintptr_t[]){WORDS(OWN)}, __builtin_return_address(0));               \
    }
EACH_NAME

static const struct function *find(const char *name) {
    for (const struct entry *entry = entries; entry < entries + ENTRIES; entry++)
        if (!strcasecmp(entry->function.name, name))
            return &entry->function;
    return NULL;
}

struct profiler profiler = {find, report_start, record_begin, record_end, NULL};
