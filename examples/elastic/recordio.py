"""RecordIO files: a run of chunks, each a header and its records, and each readable without the others."""

import gzip
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cramjam

MAGIC = 0x01020304
HEADER = struct.Struct("<5I")  # Magic, CRC-32 of the stored bytes, compressor, stored size, record count.
LENGTH = struct.Struct("<I")
NONE, SNAPPY, GZIP = range(3)
SNAPPY_STREAM = b"\xff\x06\x00\x00sNaPpY"


def _unsnap(stored: bytes) -> bytes:
    # The format doesn't say which of snappy's two forms it means: a framed stream, or one bare block.
    framed = stored.startswith(SNAPPY_STREAM) or not stored
    return bytes(cramjam.snappy.decompress(stored) if framed else cramjam.snappy.decompress_raw(stored))


Codec = Callable[[bytes], bytes]
COMPRESS: dict[int, Codec] = {NONE: bytes, SNAPPY: lambda raw: bytes(cramjam.snappy.compress(raw)), GZIP: gzip.compress}
DECOMPRESS: dict[int, Codec] = {NONE: bytes, SNAPPY: _unsnap, GZIP: gzip.decompress}


class DamagedChunk(ValueError):
    def __init__(self, path: Path, offset: int, cause: str) -> None:
        super().__init__(f"{path}: the chunk at offset {offset} is damaged: {cause}")


@dataclass(frozen=True)
class Chunk:
    path: Path
    offset: int
    crc: int
    compressor: int
    size: int
    count: int

    def damaged(self, cause: str) -> DamagedChunk:
        return DamagedChunk(self.path, self.offset, cause)

    def records(self) -> list[bytes]:
        with self.path.open("rb") as file:
            file.seek(self.offset + HEADER.size)
            stored = file.read(self.size)
        if zlib.crc32(stored) != self.crc:
            raise self.damaged("its bytes don't match its CRC")
        try:
            raw = DECOMPRESS[self.compressor](stored)
        except (cramjam.DecompressionError, zlib.error, OSError, EOFError) as error:
            raise self.damaged(f"it doesn't decompress ({error})") from None
        records: list[bytes] = []
        end = 0
        while len(records) < self.count and end + LENGTH.size <= len(raw):
            start = end + LENGTH.size
            end = start + LENGTH.unpack_from(raw, end)[0]
            records.append(raw[start:end])
        if (len(records), end) != (self.count, len(raw)):
            raise self.damaged(f"it doesn't hold the {self.count} records that its header announces")
        return records


def chunks(path: Path) -> Iterator[Chunk]:
    """Finds the chunks from their headers alone."""
    offset, end = 0, path.stat().st_size
    with path.open("rb") as file:
        while offset < end:
            if end - offset < HEADER.size:
                raise DamagedChunk(path, offset, "the file ends inside its header")
            file.seek(offset)
            magic, *fields = HEADER.unpack(file.read(HEADER.size))
            chunk = Chunk(path, offset, *fields)
            if magic != MAGIC:
                raise chunk.damaged("it doesn't start with RecordIO's magic number")
            if chunk.compressor not in DECOMPRESS:
                raise chunk.damaged(f"compressor {chunk.compressor} is unknown")
            offset += HEADER.size + chunk.size
            if offset > end:
                raise chunk.damaged(f"the file ends {offset - end} bytes before the chunk does")
            yield chunk


def write(path: Path, records: Sequence[bytes], per_chunk: int, compressor: int = SNAPPY) -> None:
    with path.open("wb") as file:
        for start in range(0, len(records), per_chunk):
            group = records[start : start + per_chunk]
            stored = COMPRESS[compressor](b"".join(LENGTH.pack(len(record)) + record for record in group))
            file.write(HEADER.pack(MAGIC, zlib.crc32(stored), compressor, len(stored), len(group)) + stored)
