/* The three ABIs that the engine knows. */
#pragma once
#include "mpi/abi.h"

/* Fills in the constants of the library that dlopen gave this handle. False if it has another ABI. */
bool constants_learn(void *library, struct mpi_constants *constants);
