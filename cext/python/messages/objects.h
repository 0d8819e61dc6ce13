/* The lower-case methods. */
#pragma once
#include "python/messages/call.h"

void find_object_functions(void);

/* receive_object serves `sendrecv` too, and receive_matched is for MPI.Message. */
fast_path send_object, post_object, receive_object, receive_matched;
