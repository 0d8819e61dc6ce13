"""Packs an irregular datatype whose one item is more than MPI_Pack can count."""

from mpi4py import MPI

_PIECE = 1 << 30


def pack_by_message(address: int, count: int, handle: int, flat_address: int, unpacking: bool) -> None:
    datatype = MPI.Datatype.fromhandle(handle)
    pieces, rest = divmod(count * datatype.size, _PIECE)
    piece = MPI.BYTE.Create_contiguous(_PIECE)
    flat = MPI.Datatype.Create_struct([pieces, rest], [0, pieces * _PIECE], [piece, MPI.BYTE]).Commit()
    sides = [[MPI.buffer.fromaddress(address, 0), count, datatype], [MPI.buffer.fromaddress(flat_address, 0), 1, flat]]
    alone = MPI.COMM_SELF.Split()  # The program's own messages can't match there.
    try:
        alone.Sendrecv(sides[unpacking], 0, 0, sides[not unpacking], 0)
    finally:
        for made in (alone, flat, piece):
            made.Free()
