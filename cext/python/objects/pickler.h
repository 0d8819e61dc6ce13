/* Objects by way of MPI.pickle. All of this runs the program's code. */
#pragma once
#include "python/objects/message.h"

bool pickler_start(PyObject *mpi_pickle, PyObject *dumps, PyObject *loads);

/* Whether MPI.pickle is still pickle's own dumps and loads, with protocol 5. Only then may anything bypass it. */
bool pickler_is_standard(void);

/* Gives a standard MPI.pickle a loads with the same results, which leaves it standard. The caller keeps that alive. */
bool pickler_replace_loads(PyObject *equal);

/* The bytes that a standard MPI.pickle makes. */
PyObject *pickler_dumps(PyObject *object);

bool pickler_dump(PyObject *object, struct message *message, struct workspace *workspace, bool standard);

/* A program's own loads also sees what a rank with the standard pickler has sent in another form. */
PyObject *pickler_load(const struct message *message, bool standard);
