"""Tell video containers by their first bytes, and see from their structure if they are whole.

FFmpeg reads most truncated files to an early end without an error, so it cannot be asked.
"""

import os
import re
from collections.abc import Callable
from typing import BinaryIO

from pcle_torch.io.recordings.clips import damaged

ASF_HEADER = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")
ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
MATROSKA_SEGMENT, MATROSKA_CLUSTER = 0x18538067, 0x1F43B675
MPEG_PACK = b"\0\0\1\xba"
MPEG_TAIL = 1 << 18  # bytes; several of the longest packets
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
HEADER_BYTES = 1024
# By the length of a packet: plain, after a time code (.m2ts), and with error correction.
TRANSPORT_PACKETS = {188: rb"(G.{187}){4}", 192: rb"(....G.{187}){4}", 204: rb"(G.{203}){4}"}
MOV_BOXES = (b"ftyp", b"moov", b"mdat", b"moof", b"wide", b"free", b"skip", b"pnot")

# The only demuxers ever used. None of them is a playlist or a list of files.
SIGNATURES = {
    "avi": rb"RIFF....AVI ",
    "mov": rb"....(%b)" % b"|".join(MOV_BOXES),
    "matroska": rb"\x1a\x45\xdf\xa3",
    "asf": re.escape(ASF_HEADER),
    "gif": rb"GIF8[79]a",
    "mpeg": rb"\0*\0\0\x01\xba",
    "mpegvideo": rb"\0*\0\0\x01\xb3",
    "mpegts": b"|".join(TRANSPORT_PACKETS.values()),
}


def demuxer_of(header: bytes, file: BinaryIO) -> str | None:
    """FFmpeg's name for the container that begins with `header`, if it is one that we read."""
    if header.startswith(PNG_SIGNATURE):
        return "apng" if _is_animated(file) else None
    matches = (name for name, sign in SIGNATURES.items() if re.match(sign, header, re.DOTALL))
    return next(matches, None)


def check_whole(demuxer: str, file: BinaryIO) -> None:
    """Refuse a file that is shorter than its container says."""
    size = file.seek(0, os.SEEK_END)
    if demuxer in _LENGTHS and _LENGTHS[demuxer](file, size) > size:
        raise damaged(f"it ends after {size:,} bytes, and its container says that more follow")


def _read(file: BinaryIO, offset: int, length: int) -> bytes:
    file.seek(offset)
    return file.read(length)


def _is_animated(file: BinaryIO) -> bool:
    at = len(PNG_SIGNATURE)
    while len(chunk := _read(file, at, 12)) == 12 and chunk[4:8] != b"IDAT":
        if chunk[4:8] == b"acTL":
            return int.from_bytes(chunk[8:]) > 1
        at += 12 + int.from_bytes(chunk[:4])
    return False


def _png_length(file: BinaryIO, size: int) -> int:
    at = len(PNG_SIGNATURE)
    while len(chunk := _read(file, at, 8)) == 8 and chunk[4:] != b"IEND":
        at += 12 + int.from_bytes(chunk[:4])
    return at + 12


def _avi_length(file: BinaryIO, size: int) -> int:
    at = 0
    while (chunk := _read(file, at + at % 2, 8)).startswith(b"RIFF"):
        length = int.from_bytes(chunk[4:], "little")
        if length == 0xFFFFFFFF:  # written to a pipe
            return size
        at += at % 2 + 8 + length
    return at


def _mov_length(file: BinaryIO, size: int) -> int:
    at = 0
    while len(box := _read(file, at, 16)) >= 8:
        length = int.from_bytes(box[:4])
        if length == 1:
            length = int.from_bytes(box[8:])
        if length < 8 or (at + length > size and box[4:8] not in MOV_BOXES):
            return size  # a box that runs to the end, or a camera's own trailer
        at += length
        if at > size:
            break
    return at


def _matroska_length(file: BinaryIO, size: int) -> int:
    at = 0
    while at < size and (element := _read(file, at, 16).ljust(18, b"\1"))[0]:
        name_bytes = 9 - element[0].bit_length()
        length_bytes = 9 - element[name_bytes].bit_length()
        name = int.from_bytes(element[:name_bytes])
        unknown = (1 << 7 * length_bytes) - 1
        length = int.from_bytes(element[name_bytes : name_bytes + length_bytes]) & unknown
        at += name_bytes + length_bytes
        if length == unknown and name in (MATROSKA_SEGMENT, MATROSKA_CLUSTER):
            continue  # a live recording: only its children state their lengths
        at += length
        if name == MATROSKA_SEGMENT:
            break
    return at


def _asf_length(file: BinaryIO, size: int) -> int:
    end, at = int.from_bytes(_read(file, 16, 8), "little"), 30
    while at < min(end, size) and len(entry := _read(file, at, 92)) == 92:
        if entry.startswith(ASF_PROPERTIES):
            is_broadcast = entry[88] & 1
            return size if is_broadcast else int.from_bytes(entry[40:48], "little")
        at += max(24, int.from_bytes(entry[16:24], "little"))
    return end


def _gif_length(file: BinaryIO, size: int) -> int:
    def palette(flags: bytes) -> int:
        return 6 << (flags[0] & 7) if flags and flags[0] & 0x80 else 0

    at = 13 + palette(_read(file, 10, 1))
    while (block := _read(file, at, 10)).startswith((b"!", b",")):
        at += 2 if block.startswith(b"!") else 11 + palette(block[9:])
        while length := int.from_bytes(_read(file, at, 1)):
            at += 1 + length
        at += 1
    return at + 1  # the trailer


def _mpeg_length(file: BinaryIO, size: int) -> int:
    """A program stream states no total, but its last packet states its own length."""
    offset = max(0, size - MPEG_TAIL)
    tail = _read(file, offset, MPEG_TAIL)
    packets = re.compile(rb"\0\0\x01[\xbb-\xff]")
    at = max(0, tail.rfind(MPEG_PACK))
    while packet := packets.search(tail, at):
        at = packet.end() + 2 + int.from_bytes(tail[packet.end() : packet.end() + 2])
    return offset + at + (12 if tail.startswith(MPEG_PACK, at) else 0)


def _transport_length(file: BinaryIO, size: int) -> int:
    header = _read(file, 0, HEADER_BYTES)
    packet = next(n for n, sign in TRANSPORT_PACKETS.items() if re.match(sign, header, re.DOTALL))
    return size + -size % packet


_LENGTHS: dict[str, Callable[[BinaryIO, int], int]] = {
    "apng": _png_length,
    "asf": _asf_length,
    "avi": _avi_length,
    "gif": _gif_length,
    "matroska": _matroska_length,
    "mov": _mov_length,
    "mpeg": _mpeg_length,
    "mpegts": _transport_length,
}
