"""Why a bare array is refused, in the same words whether the extension reads it or the fallback does."""

from typing import NoReturn


def refuse_objects(name: str, dtype: object) -> NoReturn:
    raise TypeError(f"{name} has dtype {dtype}, which holds Python objects; those mean nothing in another process")


def refuse_read_only(name: str) -> NoReturn:
    raise ValueError(f"{name} is read-only, and the result has to go there")


def refuse_fortran_order(name: str) -> NoReturn:
    raise ValueError(
        f"{name} is Fortran-ordered, so its blocks are ambiguous. To cut it in memory order, as mpi4py does, "
        "pass a.T or [a, type]; for index order, pass a C-ordered copy"
    )
