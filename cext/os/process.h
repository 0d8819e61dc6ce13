/* This process's id, without a system call each time. */
#pragma once
#include <sys/types.h>

pid_t process_id(void);
