"""TFRecord files, written and read without TensorFlow. Each record carries its own checksum."""

import struct
from typing import BinaryIO

import google_crc32c

_HEAD, _TAIL = 12, 4


class Damaged(Exception):
    """A record is not as it was written."""


def write(file: BinaryIO, content: bytes) -> None:
    length = struct.pack("<Q", len(content))
    file.writelines([length, _checksum(length), content, _checksum(content)])


def read(file: BinaryIO, index: int, stride: int) -> bytes:
    """A record of a file in which each takes `stride` bytes."""
    file.seek(index * stride)
    head, content, tail = file.read(_HEAD), file.read(stride - _HEAD - _TAIL), file.read(_TAIL)
    if head[8:] != _checksum(head[:8]) or tail != _checksum(content):
        raise Damaged
    return content


def _checksum(content: bytes) -> bytes:
    """The format's masked CRC-32C."""
    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
