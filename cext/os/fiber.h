/* A function on a stack of its own, which can stop midway and go on later, also on another thread. */
#pragma once
#include <stdbool.h>

struct fiber;

/* It starts at the first fiber_resume. NULL if there is no memory. */
struct fiber *fiber_create(void (*function)(void *), void *argument);

/* Runs it until it yields or returns. Once it has returned this gives true, and the fiber is gone. */
bool fiber_resume(struct fiber *fiber);

void fiber_yield(struct fiber *fiber);

/* Calls a function on the stack of the thread that is running the fiber. With no fiber, it just calls it. */
void fiber_call_outside(struct fiber *fiber, void (*function)(void *), void *argument);
