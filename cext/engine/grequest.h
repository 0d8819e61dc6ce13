/* A request of the engine's as one of MPI's generalised requests. So the library can wait for it among any others, and
 * the progress thread sees to it that such a wait ends. */
#pragma once
#include "base/error.h"
#include "mpi/abi.h"

struct communicator;
struct grequest;

/* NULL after an error. */
struct grequest *grequest_start(mpi_handle *handle);

/* Takes over `error`, which may be NULL. A call that is `unmatched`, since a peer has ended without making it, stays
 * incomplete as it would in the library, until somebody waits for it. */
void grequest_finish(struct grequest *grequest, struct error *error, bool unmatched);

/* Before that, if there is an error. */
void grequest_fail_on(struct grequest *grequest, struct communicator *communicator);

/* The library would give a request's error to another communicator's handler, and MPICH drops its text. While a thread
 * has a `place`, it gets the error as its latest, and the communicator there. Returns the earlier place. */
mpi_handle *grequests_catch(mpi_handle *place);

bool grequests_are_unmatched(void);

/* Before a wait for these handles: fails the unmatched ones, unless `any` of the others could end it. */
void grequests_fail_unmatched(const void *handles, int count, bool any);

/* How many the library or the engine still holds. */
extern _Atomic int grequest_count;
