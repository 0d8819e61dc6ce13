/* Persistent collectives. The program holds the library's own request, which is never started. Each start posts one of
 * the engine's. In a test, or a wait for any, one of MPI's generalised requests stands in for that.
 *
 * Ranks may start their requests in different orders, so each request has a communicator of the engine's to itself. */
#pragma once
#include "engine/collective.h"

struct persistent {
    mpi_handle handle;
    bool active;
    mpi_handle stand_in;              /* or 0 */
    struct grequest *_Atomic follows; /* the stand-in's state, until it is told of the end */
    struct communicator *own;
    struct persistent *next;
    struct posted posted;
    struct items room[]; /* for its arguments */
};

/* Collective. Leaves `*made` NULL if the library is to serve the request, and returns false after an error. */
bool persistent_create(struct communicator *parent, size_t room, struct persistent **made);

/* Once its arguments have been filled in, and are `valid`. It destroys one that the library serves better. */
void persistent_keep(struct persistent *persistent, mpi_handle handle, bool valid);

/* NULL if the handle is none of these. */
struct persistent *persistent_find(mpi_handle handle);

/* How many there are. */
extern _Atomic int persistent_count;

bool persistent_start(struct persistent *persistent);

/* Waits for an active one, and makes it inactive unless it has failed or has a stand-in. */
void persistent_wait(struct persistent *persistent);

/* Gives an active one a stand-in, unless it has one. False after an error. */
bool persistent_expose(struct persistent *persistent);

void persistent_free(struct persistent *persistent);
