"""Rewrites a .nsys-rep without its secrets.

Besides its own environment, nsys records that of the workload and of other running processes, and
their command lines, which no option of most versions prevents. A report is a row of sections and
an index. Its largest section holds two headers, LZ4 blocks of events, an LZ4 block of strings and
a trailer, all protobuf. Masking keeps each value's length, so only offsets have to be rewritten.
"""

import io
import mmap
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import lz4.block

Mask = Callable[[bytes], bytes]

FOOTER = struct.Struct("<Q8s")
END_MAGIC, EVENTS_MAGIC = b"U3w[END]", b"QDTEXT00"
EVENTS, STRINGS_OFFSET = b"Raw Sampling Data", b"Sampling Data Offsets"
HEADERS_BEFORE_EVENTS = 2
ENVIRONMENT = re.compile(rb"[^\0=]+=[^\0]*\0[^\0=]+=")
VARIABLE = re.compile(rb"([^\0=]*=)([^\0]*)")
# The timeline labels its rows by these.
KEPT_VARIABLES = re.compile(rb"(CUDA_VISIBLE_DEVICES|\w*RANK|SLURM_PROCID)=")


class UnknownLayout(Exception):
    pass


def write_masked(source: Path, target: Path, mask: Mask) -> None:
    """Every environment loses its values; `mask`, which keeps lengths, sees all else."""
    try:
        with (
            source.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as report,
            target.open("wb") as masked,
        ):
            _copy_sections(report, masked, mask)
    except (ValueError, LookupError, TypeError, struct.error, lz4.block.LZ4BlockError) as error:
        target.unlink(missing_ok=True)
        raise UnknownLayout(str(error)) from None


def _copy_sections(report: mmap.mmap, masked: BinaryIO, mask: Mask) -> None:
    index_start, magic = FOOTER.unpack(report[-FOOTER.size :])
    if magic != END_MAGIC:
        raise ValueError("no index at the end")
    entries = [dict(_fields(entry)) for _, entry in _fields(report[index_start : -FOOTER.size])]
    spans = {entry[1]: (entry[2], entry[2] + entry[3]) for entry in entries}
    (_, codec), (_, strings_offset) = _fields(report[slice(*spans[STRINGS_OFFSET])])
    masked.write(report[: entries[0][2]])
    for entry in entries:
        start, end = spans[entry[1]]
        entry[2] = masked.tell()
        if entry[1] == EVENTS:
            report.seek(start)
            strings_offset = _copy_events(report, end, strings_offset, masked, mask)
        elif entry[1] == STRINGS_OFFSET:
            masked.write(_message({1: codec, 2: strings_offset}))
        else:
            masked.write(mask(report[start:end]))
        entry[3] = masked.tell() - entry[2]
    index_start = masked.tell()
    masked.write(b"".join(_message({1: _message(entry)}) for entry in entries))
    masked.write(FOOTER.pack(index_start, END_MAGIC))


def _copy_events(
    report: mmap.mmap, end: int, strings_offset: int, masked: BinaryIO, mask: Mask
) -> int:
    """Returns the new offset of the strings."""
    if report.read(len(EVENTS_MAGIC)) != EVENTS_MAGIC:
        raise ValueError("unknown kind of event section")
    masked.write(EVENTS_MAGIC)
    strings_start, masked_start = report.tell() + strings_offset, masked.tell()
    for _ in range(HEADERS_BEFORE_EVENTS):
        header = report.read(_read_varint(report))
        masked.write(_varint(len(header)) + mask(header))
    while report.tell() < strings_start:
        _copy_block(report, masked, mask)
    if report.tell() != strings_start:
        raise ValueError("the strings are not where the index says")
    strings_offset = masked.tell() - masked_start
    _copy_block(report, masked, lambda strings: mask(_without_environments(strings)))
    masked.write(mask(report.read(end - report.tell())))
    return strings_offset


def _copy_block(report: mmap.mmap, masked: BinaryIO, mask: Mask) -> None:
    packed_size, size = _read_varint(report), _read_varint(report)
    packed = report.read(packed_size)
    plain = lz4.block.decompress(packed, uncompressed_size=size)
    if (changed := mask(plain)) != plain:
        packed = lz4.block.compress(changed, store_size=False)
    masked.write(_varint(len(packed)) + _varint(size) + packed)


def _without_environments(block: bytes) -> bytes:
    def starred(found: re.Match[bytes]) -> bytes:
        return found[0] if KEPT_VARIABLES.fullmatch(found[1]) else found[1] + b"*" * len(found[2])

    stream = io.BytesIO(block)
    length = _varint(_read_varint(stream))
    cleaned = [length]
    for number, value in _fields(stream.read()):
        if isinstance(value, bytes) and ENVIRONMENT.match(value):
            value = VARIABLE.sub(starred, value)
        cleaned.append(_message({number: value}))
    if sum(map(len, cleaned)) != len(block):
        raise ValueError("the strings hold more than strings")
    return b"".join(cleaned)


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Of a protobuf message made of integers and bytes."""
    stream = io.BytesIO(message)
    while stream.tell() < len(message):
        number, kind = divmod(_read_varint(stream), 8)
        value = _read_varint(stream)
        if kind not in (0, 2):
            raise ValueError("unknown kind of field")
        yield number, stream.read(value) if kind else value


def _message(fields: dict[int, Any]) -> bytes:
    return b"".join(
        _varint(number * 8) + _varint(value)
        if isinstance(value, int)
        else _varint(number * 8 + 2) + _varint(len(value)) + value
        for number, value in fields.items()
    )


def _read_varint(stream: io.BytesIO | mmap.mmap) -> int:
    value = shift = 0
    while (byte := stream.read(1)[0]) & 0x80:
        value |= (byte & 0x7F) << shift
        shift += 7
    return value | byte << shift


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
