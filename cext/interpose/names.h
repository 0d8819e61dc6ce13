/* The names of MPI's that libacoll defines. Each is there as MPI_, and as PMPI_, which Fortran's bindings call. */
#pragma once
#include "interpose/pass.h"

/* NULL if it is none of them. */
const struct name *names_find(const char *text);
