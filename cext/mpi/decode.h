/* Takes a datatype apart. */
#pragma once
#include "mpi/datatype.h"

/* Fills in `type`, on which shape_free is due in any case. False after an error. */
bool decode_datatype(mpi_handle handle, struct datatype *type, bool *predefined);
