"""Decodes MPI datatypes into the strided layouts of cext/layout.h."""

from typing import Any, NamedTuple

from mpi4py import MPI

from acollpy.model import elements

# Fortran's widest types have the size of C's long double, and other bits.
_NOT_NUMPY = ("REAL16", "COMPLEX32", "COMPLEX4", "C_FLOAT16_COMPLEX")


class Layout(NamedTuple):
    """Runs of `run` bytes from offset `first`, repeated at each level's count and stride, innermost first."""

    first: int
    run: int
    levels: list[tuple[int, int]]


class Description(NamedTuple):
    """In the order in which cext/python/datatype.c reads it. Without `levels`, only the library can pack the type."""

    is_named: bool
    size: int
    extent: int
    low: int
    high: int
    element: int
    first: int
    run: int
    levels: list[tuple[int, int]] | None


def describe(datatype: MPI.Datatype) -> Description:
    if datatype == MPI.DATATYPE_NULL:
        raise ValueError("the datatype is MPI.DATATYPE_NULL; has it been freed?")
    element, layout = _decode(datatype)
    low, span = datatype.Get_true_extent()
    sizes = (datatype.size, datatype.extent, low, low + span)
    return Description(datatype.is_predefined, *sizes, element, *(layout or (0, 0, None)))


def named(code: object, argument: str) -> MPI.Datatype:
    """The datatype for a type code such as "d"."""
    if not isinstance(code, str):
        raise TypeError(f"{argument}: the datatype must be an MPI.Datatype or a type code, not {code!r}")
    try:
        return MPI.Datatype.fromcode(code)
    except (ValueError, KeyError):
        raise ValueError(f"{argument}: {code!r} is no type code that MPI has a datatype for") from None


def _element(datatype: MPI.Datatype) -> int:
    if datatype == getattr(MPI, "BFLOAT16_T", None):
        return elements.element_of("bfloat16")
    if any(datatype == getattr(MPI, name, None) for name in _NOT_NUMPY):
        return elements.OTHER_ELEMENT
    try:
        return elements.element_of(datatype.typestr)
    except TypeError:
        return elements.OTHER_ELEMENT


def _decode(datatype: MPI.Datatype) -> tuple[int, Layout | None]:
    if datatype.is_predefined:
        # A pair type such as SHORT_INT has a hole.
        return _element(datatype), Layout(0, datatype.size, []) if datatype.true_extent == datatype.size else None
    base, combiner, values = datatype.decode()
    try:
        if combiner == "STRUCT":
            return elements.OTHER_ELEMENT, None
        element, inner = _decode(base)
        outer = _repeats(combiner, values, base.extent)
        if inner is None or outer is None:
            return element, None
        return element, Layout(inner.first + outer.first, inner.run, inner.levels + outer.levels)
    finally:
        for part in values.get("datatypes", [base]):
            if not part.is_predefined:
                part.Free()


def _repeats(combiner: str, values: dict[str, Any], extent: int) -> Layout | None:
    """Where a constructor puts the items of its base type, which have this extent."""
    if combiner in ("DUP", "RESIZED"):
        return Layout(0, extent, [])
    if combiner == "CONTIGUOUS":
        return Layout(0, extent, [(values["count"], extent)])
    if combiner in ("VECTOR", "HVECTOR"):
        stride = values["stride"] * (extent if combiner == "VECTOR" else 1)
        return Layout(0, extent, [(values["blocklength"], extent), (values["count"], stride)])
    if combiner != "SUBARRAY":
        return None
    axes = list(zip(values["sizes"], values["subsizes"], values["starts"], strict=True))
    first, stride, levels = 0, extent, []
    for size, count, start in reversed(axes) if values["order"] == MPI.ORDER_C else axes:
        levels.append((count, stride))
        first += start * stride
        stride *= size
    return Layout(first, extent, levels)
