#pragma once

/* For what every short call runs, or every new communicator. The linker puts these functions side by side. Between two
 * calls the program displaces them from the TLB, so each page of code costs a miss. */
#define HOT __attribute__((hot))
