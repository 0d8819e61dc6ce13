"""The collectives, elements and errors, as plain facts. Nothing here needs MPI or the extension."""
