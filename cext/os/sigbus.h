/* XPMEM answers an access to the memory of a process that has ended with SIGBUS. These turn that into an error. */
#pragma once
#include <stdbool.h>

/* acoll has the signal from the first of these calls until the last is undone, and passes on what isn't its own. So a
 * handler that the program installs at any other time finds none of acoll's in its way. */
void sigbus_catch(void);
void sigbus_release(void);

struct guarded {
    void (*work)(void *argument); /* which must not wait, nor take locks or memory */
    void *argument;
    bool (*expects)(const void *witness, const void *address);
    const void *witness;
};

/* Does the work, and returns NULL; or abandons it at a SIGBUS that it expects, and returns that address. */
const void *sigbus_guard(const struct guarded *guarded);
