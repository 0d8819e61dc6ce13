/* Brings the records of a program's ranks together when MPI ends. profile.h explains report_start. */
#pragma once

void report_start(void);
