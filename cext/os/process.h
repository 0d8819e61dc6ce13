#pragma once
#include <stdbool.h>
#include <sys/types.h>

/* This process's id, without a system call each time. */
pid_t process_id(void);

bool process_is_gone(int pid);

/* Where Yama keeps processes from their siblings' memory, lets in all that descend from the parent which this process
 * has in common with that one, unless that is init. */
void process_admit(int pid);
