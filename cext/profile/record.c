#include "profile/record.h"

#include <dlfcn.h>
#include <search.h>
#include <string.h>
#include <unwind.h>

#include "engine/collective.h"
#include "os/clock.h"
#include "os/machine.h"

/* Calls that are summed together. All the texts last. */
struct key {
    struct origin origin;
    const char *algorithm, *why; /* of the engine, or why the library got the call */
    uint64_t stack;
    int64_t size; /* a power of two, 0, or -1 if unknown */
    int64_t sees_waits;
};

struct record {
    struct key key;
    uint64_t calls, bytes, elapsed, waited;
    bool is_binding; /* the caller is the library's layer for Fortran */
    char *place;
    struct record *next;
};

/* Recursion can give stacks without end. */
enum { MOST_RECORDS = 1 << 16 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int world_size;
static void *tree;
static struct record *newest;
static _Atomic uint64_t started, record_count, own_ns, *waited_for;

static _Thread_local struct span {
    struct key key;
    uint64_t started, set_up, waited;
    int64_t bytes;   /* negative if unknown */
    bool is_heard;   /* by the observer */
    bool has_passed; /* it has called a collective by MPI's name */
} current;

static const char left_alone[] = "acoll doesn't serve this communicator";

static const char *why_library(const struct communicator *communicator, const struct prepared *p,
                               const struct choice *choice) {
    const struct context *context = &communicator->context;
    if (communicator->standing == STANDING_LIBRARY)
        return left_alone;
    if (p->call.op == OP_OTHER)
        return "acoll doesn't serve this op or datatype in such a call";
    if (context->size == 1)
        return "the communicator has one rank";
    if (communicator->standing == STANDING_NEW)
        return "no blocking call has set the communicator up yet";
    if (communicator->has_gpus && !(choice && choice->method == METHOD_LIBRARY))
        return "the buffers may be a GPU's";
    if (!choice && !communicator->threads)
        return "MPI was started below THREAD_MULTIPLE";
    return context_spans_nodes(context) ? "across nodes, no rule or setting chooses an algorithm of acoll's for it"
                                        : "a rule or a setting chooses the library";
}

/* The ranks of other nodes are never seen to be late, since a wait for their data includes its way. */
static void take_waits(struct context *context) {
    uint64_t *waits = context->status.waited_ns;
    for (int k = 0; context->members && k < context->member_count; k++) {
        int rank = context->members[k].rank, in_world = -1;
        mpi_handle group = 0, world = 0;
        if (waits[rank] && context->status.comm && !mpi.Comm_group(context->status.comm, &group) &&
            !mpi.Comm_group(mpi.is.comm_world, &world)) {
            mpi.Group_translate_ranks(group, 1, &rank, world, &in_world);
            mpi.Group_free(&group);
            mpi.Group_free(&world);
        }
        if (in_world >= 0)
            waited_for[in_world] += waits[rank];
        current.waited += waits[rank];
        waits[rank] = 0;
    }
    current.waited += waits[context->size];
    waits[context->size] = 0;
}

static bool is_nonblocking(const struct function *function) { return (*function->name | ' ') == 'i'; }

static void observe(struct communicator *communicator, const struct prepared *prepared, const struct choice *choice,
                    enum outcome outcome) {
    struct context *context = &communicator->context;
    const struct function *function = current.key.origin.function;
    if (function && !prepared) {
        take_waits(context);
        current.waited = 0;
        current.set_up = now_ns() - current.started;
    }
    if (!function || !function->served || !prepared)
        return;
    bool served = choice && outcome != OUTCOME_PASSED && (choice->method != METHOD_LIBRARY || context->size == 1);
    current.is_heard = true;
    current.bytes = (int64_t)prepared->moved;
    current.key.algorithm = served ? choice->counter->algorithm : NULL;
    current.key.why = served ? NULL : why_library(communicator, prepared, choice);
    current.key.sees_waits = served && !is_nonblocking(function) && !context_spans_nodes(context);
    if (choice && !is_nonblocking(function))
        take_waits(context);
}

void record_start(void) {
    mpi.Comm_size(mpi.is.comm_world, &world_size);
    if ((waited_for = calloc((size_t)world_size, sizeof *waited_for))) {
        collective_observer = observe;
        started = now_ns();
    }
}

static int compare(const void *one, const void *other) { return memcmp(one, other, sizeof(struct key)); }

/* It has its file, its function and its Python lines. The lock isn't held, since dladdr takes the loader's. */
static struct record *describe(const struct key *key) {
    struct record *record = calloc(1, sizeof *record);
    Dl_info home = {"", NULL, NULL, NULL};
    size_t length;
    FILE *out = record ? open_memstream(&record->place, &length) : NULL;
    if (!out)
        return free(record), NULL;
    record->key = *key;
    if (key->origin.caller && !dladdr((const char *)key->origin.caller - 1, &home))
        home.dli_fname = "?";
    record->is_binding = !strncmp(basename(home.dli_fname), "libmpi", 6);
    fprintf(out, "%s" FIELD_END "%s", home.dli_fname, home.dli_sname ? home.dli_sname : "");
    if (key->stack)
        profiler.stack(!key->origin.caller, out);
    fclose(out);
    return record;
}

/* NULL if there is no memory. */
static struct record *record_for(const struct key *key) {
    pthread_mutex_lock(&lock);
    struct record **node = tfind(key, &tree, compare), *found = node ? *node : NULL;
    pthread_mutex_unlock(&lock);
    if (found || !(found = describe(key)))
        return found;
    pthread_mutex_lock(&lock);
    tsearch(found, &tree, compare);
    found->next = newest;
    newest = found;
    record_count++;
    pthread_mutex_unlock(&lock);
    return found;
}

struct search {
    const void *caller;
    bool has_reached; /* the frames up to the caller's are acoll's */
};

static _Unwind_Reason_Code leave_binding(struct _Unwind_Context *frame, void *argument) {
    struct search *search = argument;
    const void *address = (void *)_Unwind_GetIP(frame);
    if (!(search->has_reached |= address == search->caller))
        return _URC_NO_REASON;
    struct record *record = record_for(&(struct key){.origin.caller = search->caller = address});
    return record && record->is_binding ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static void add(struct key key, int64_t bytes, uint64_t elapsed, uint64_t waited) {
    key.size = bytes < 2 ? bytes : (int64_t)1 << (64 - __builtin_clzll((uint64_t)bytes - 1));
    struct record *record = record_for(&key);
    if (record && record->is_binding) {
        struct search search = {key.origin.caller, false};
        _Unwind_Backtrace(leave_binding, &search);
        key.origin.caller = search.caller;
        record = record_for(&key);
    }
    pthread_mutex_lock(&lock);
    if (record) {
        record->calls++;
        record->bytes += bytes < 0 ? 0 : (uint64_t)bytes;
        record->elapsed += elapsed;
        record->waited += least(waited, elapsed);
    }
    pthread_mutex_unlock(&lock);
}

bool record_begin(struct origin origin) {
    current.has_passed |= origin.caller && origin.function->served;
    if (current.key.origin.function || !started)
        return false;
    current = (struct span){.key.origin = origin, .bytes = -1, .started = now_ns()};
    return true;
}

void record_bytes(const struct function *function, int64_t bytes) {
    if (current.key.origin.function && !strcmp(current.key.origin.function->kind, function->kind))
        current.bytes = bytes;
}

/* Python's code for GPUs makes calls that never come to the engine. */
static void explain_unheard(struct key *key, bool has_passed) {
    if (!mpi.running)
        key->why = "acoll doesn't run in this job";
    else if (key->origin.caller || !machine_has_gpu_runtime())
        key->why = left_alone;
    else if (has_passed)
        key->why = "the library takes these GPU buffers, or acoll doesn't serve this communicator";
    else
        key->algorithm = "(GPU)";
}

void record_end(bool failed) {
    static const struct function set_up = {"(set-up)", "collectives", false};
    uint64_t ended = now_ns();
    struct span span = current;
    struct key *key = &span.key;
    if (failed)
        key->why = "it failed";
    else if (key->origin.function->served && !span.is_heard)
        explain_unheard(key, span.has_passed);
    if (profiler.stack && record_count < MOST_RECORDS)
        key->stack = profiler.stack(!key->origin.caller, NULL);
    if (span.set_up)
        add((struct key){{&set_up, key->origin.caller}, .stack = key->stack}, -1, span.set_up, 0);
    add(*key, span.bytes, ended - span.started - span.set_up, span.waited);
    current.key.origin.function = NULL;
    own_ns += now_ns() - ended;
}

void record_finish(FILE *out) {
    fprintf(out, "rank" FIELD_END "%ld" FIELD_END "%ld" RECORD_END, (long)(now_ns() - started), (long)own_ns);
    started = 0;
    for (int k = 0; waited_for && k < world_size; k++)
        if (waited_for[k])
            fprintf(out, "late" FIELD_END "%d" FIELD_END "%ld" RECORD_END, k, (long)waited_for[k]);
    pthread_mutex_lock(&lock);
    for (const struct record *r = newest; r; r = r->next) {
        const struct key *key = &r->key;
        if (r->calls)
            fprintf(out,
                    "calls" FIELD_END "%ld %ld %ld %ld %ld" FIELD_END "%s" FIELD_END "%s" FIELD_END "%s" FIELD_END
                    "%s" FIELD_END "%s" RECORD_END,
                    (long)key->size, (long)r->calls, (long)r->bytes, (long)r->elapsed,
                    key->sees_waits ? (long)r->waited : -1, key->origin.function->kind, key->origin.function->name,
                    key->algorithm ? key->algorithm : "", key->why ? key->why : "", r->place);
    }
    pthread_mutex_unlock(&lock);
}
