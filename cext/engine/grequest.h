/* A request of the engine's as one of MPI's generalised requests. So the library can wait for it among any others, and
 * the progress thread sees to it that such a wait ends. */
#pragma once
#include "base/error.h"
#include "mpi/abi.h"

struct grequest;

/* NULL after an error. */
struct grequest *grequest_start(mpi_handle *handle);

/* Takes over `error`, which may be NULL. A call that is `unmatched`, since a peer has ended without making it, stays
 * incomplete as it would in the library, until somebody waits for it. */
void grequest_finish(struct grequest *grequest, struct error *error, bool unmatched);

bool grequests_are_unmatched(void);

/* Before a wait for these handles: fails the unmatched ones, unless `any` of the others could end it. */
void grequests_fail_unmatched(const void *handles, int count, bool any);
