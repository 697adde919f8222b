"""Tells without reading it that memory still shows a mapped file, as the weights of a checkpoint mostly do.

The first write to a page of a private mapping gives the process its own copy, and Linux's page map says which pages
are such copies. Elsewhere nothing is known, and so no memory has a stamp.
"""

import bisect
import mmap
import os
from collections.abc import Hashable, Mapping
from pathlib import Path

_ENTRY_BYTES = 8
# The top bytes of the entries of pages that are present, not swapped, and the file's.
_OF_THE_FILE = bytes(range(0b1010_0000, 0b1100_0000))


def _private_mappings() -> list[tuple[int, int, bytes]]:
    """The start, end and file of each, in order."""
    try:
        lines = [line.split(maxsplit=5) for line in Path("/proc/self/maps").read_bytes().splitlines()]
    except OSError:
        return []
    mapped = ((line[0].split(b"-"), line[5]) for line in lines if line[1].endswith(b"p") and line[4] != b"0")
    return [(int(start, 16), int(end, 16), path) for (start, end), path in mapped]


def _file_stamp(path: bytes) -> Hashable:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def _shows_the_file(page_map: int, addresses: range) -> bool:
    first, last = addresses[0] // mmap.PAGESIZE, addresses[-1] // mmap.PAGESIZE
    entries = os.pread(page_map, (last + 1 - first) * _ENTRY_BYTES, first * _ENTRY_BYTES)
    tops = entries[_ENTRY_BYTES - 1 :: _ENTRY_BYTES]
    return len(tops) == last + 1 - first and not tops.translate(None, _OF_THE_FILE)


class MappedRanges:
    """Those of some ranges of addresses, by any keys, that lie in private mappings of files."""

    def __init__(self, ranges: Mapping[int, range]) -> None:
        mappings = _private_mappings() if ranges else []
        self._found: dict[int, tuple[range, bytes]] = {}
        for key, addresses in ranges.items():
            after = bisect.bisect(mappings, addresses.start, key=lambda mapping: mapping[0])
            if addresses and after and addresses.stop <= mappings[after - 1][1]:
                self._found[key] = addresses, mappings[after - 1][2]

    def stamps(self) -> dict[int, Hashable]:
        """Only for the ranges that have not been written. One that has the same stamp twice has the same bytes."""
        files = {path: _file_stamp(path) for path in {path for _, path in self._found.values()}}
        if not files:
            return {}
        try:
            with open("/proc/self/pagemap", "rb", buffering=0) as page_map:
                return {
                    key: files[path]
                    for key, (addresses, path) in self._found.items()
                    if files[path] and _shows_the_file(page_map.fileno(), addresses)
                }
        except OSError:
            return {}
