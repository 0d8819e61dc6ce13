#pragma once
#include <stdbool.h>
#include <sys/types.h>

/* This process's id, without a system call each time. */
pid_t process_id(void);

bool process_is_gone(int pid);
