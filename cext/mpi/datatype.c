#include "mpi/datatype.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/hot.h"
#include "mpi/decode.h"
#include "mpi/shape.h"

const struct datatype datatype_null = {.element = TYPE_OTHER, .dense = true};

/* Predefined datatypes last as long as MPI does. There is no limit to the Create_f90 ones. */
enum { BUCKET_BITS = 8 };
static struct entry {
    struct datatype type;
    struct entry *next;
} *_Atomic buckets[1 << BUCKET_BITS];

/* Handles of derived datatypes are reused, so each keeps its description in an attribute, which dies with it. */
static int attribute_key;
static _Atomic bool has_key;
static pthread_mutex_t decoding = PTHREAD_MUTEX_INITIALIZER;

static struct entry *_Atomic *bucket_of(mpi_handle handle) {
    return &buckets[handle * 0x9e3779b97f4a7c15u >> (64 - BUCKET_BITS)];
}

HOT const struct datatype *datatype_predefined(mpi_handle handle) {
    for (const struct entry *entry = *bucket_of(handle); entry; entry = entry->next)
        if (entry->type.handle == handle)
            return &entry->type;
    return NULL;
}

void datatype_hold(const struct datatype *type) {
    if (type->holders)
        ((struct datatype *)type)->holders++;
}

void datatype_release(const struct datatype *type) {
    struct datatype *own = (struct datatype *)type;
    if (type->holders && --own->holders == 0) {
        shape_free(own);
        free(own);
    }
}

static int forget(mpi_handle handle, int key, void *value, void *extra) {
    (void)handle, (void)key, (void)extra;
    datatype_release(value);
    return 0;
}

static const struct datatype *null_or_derived(mpi_handle handle) {
    const struct datatype *type;
    int found = 0;
    if (handle == mpi.is.null_type || !handle)
        return &datatype_null;
    return has_key && !mpi.Type_get_attr(handle, attribute_key, &type, &found) && found ? type : NULL;
}

static bool keep(struct entry *entry, bool predefined) {
    if (predefined) {
        entry->next = *bucket_of(entry->type.handle);
        *bucket_of(entry->type.handle) = entry;
        return true;
    }
    entry->type.holders = 1;
    has_key = has_key || mpi_succeeded(mpi.Type_create_keyval(mpi_never_copy, forget, &attribute_key, NULL));
    return has_key && mpi_succeeded(mpi.Type_set_attr(entry->type.handle, attribute_key, entry));
}

const struct datatype *datatype_learn(mpi_handle handle) {
    struct entry *entry = malloc(sizeof *entry);
    bool predefined;
    if (!entry)
        return error_set(ERROR_MEMORY, "out of memory for a datatype"), NULL;
    if (decode_datatype(handle, &entry->type, &predefined) && keep(entry, predefined))
        return &entry->type;
    shape_free(&entry->type);
    free(entry);
    return NULL;
}

HOT const struct datatype *datatype_of(mpi_handle handle) {
    const struct datatype *type = datatype_predefined(handle);
    if (type || (type = null_or_derived(handle)))
        return type;
    pthread_mutex_lock(&decoding);
    if (!(type = datatype_predefined(handle)) && !(type = null_or_derived(handle)))
        type = datatype_learn(handle);
    pthread_mutex_unlock(&decoding);
    return type;
}
