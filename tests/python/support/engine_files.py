"""Engine files read and written from docs/reference/engine-format.md alone, and engines run in a process of their own."""

import pickle
import struct
import subprocess
import sys

MAGIC = b"\x89STK\r\n\x1a\n"
SETTINGS, ONNX, EXTERNAL_DATA, SIGNATURE, PLAN, PLAN_DATA, WEIGHT_LIST, WEIGHT = range(1, 9)


def _absorb(state, word):
    state = (state ^ word) * 0x9E3779B97F4A7C15 % 2**64
    return state ^ state >> 29


def _hash(seed, data):
    words = struct.unpack(f"<{-(-len(data) // 8)}Q", data + bytes(-len(data) % 8))
    in_blocks, lanes, state = len(data) // 32 * 4, [1, 2, 3, 4], _absorb(seed, len(data))
    for index, word in enumerate(words[:in_blocks]):
        lanes[index % 4] = _absorb(lanes[index % 4], word)
    for word in [*(lanes if in_blocks else []), *words[in_blocks:], 0]:
        state = _absorb(state, word)
    return state


def _checksum(data, chunk=4 << 20):
    return sum(_hash(at // chunk, data[at : at + chunk]) for at in range(0, len(data), chunk)) % 2**64


def table(file):
    """(kind, offset, size, checksum) for each section."""
    return [struct.unpack_from("<4Q", file, 32 + 32 * i) for i in range(struct.unpack_from("<I", file, 12)[0])]


def sections(file):
    return [(kind, file[offset : offset + size]) for kind, offset, size, _ in table(file)]


def assemble(parts, version=2):
    start, rows, body = 32 + 32 * len(parts), b"", b""
    for kind, data in parts:
        body += bytes(-(start + len(body)) % 64)
        rows += struct.pack("<4Q", kind, start + len(body), len(data), _checksum(data))
        body += data
    header = MAGIC + struct.pack("<IIQ", version, len(parts), start + len(body))
    return header + struct.pack("<Q", _hash(_hash(0, header), rows)) + rows + body


def from_another_build(file):
    """The same engine, as if another release of Stoker had written it."""
    relabel = {SIGNATURE, PLAN}
    return assemble([(kind, data[:1] + b"z" + data[2:] if kind in relabel else data) for kind, data in sections(file)])


_LOADER = """
import pickle, sys, stoker
path, inputs, options = pickle.load(sys.stdin.buffer)
log = []
engine = stoker.load(path, log=lambda severity, message: log.append(message), **options)
pickle.dump((engine.run(inputs), log), sys.stdout.buffer)
"""


def run_elsewhere(path, inputs, **options):
    """Loads and runs an engine in a new process. Returns the outputs and the log."""
    request = pickle.dumps((str(path), inputs, options))
    done = subprocess.run([sys.executable, "-c", _LOADER], input=request, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)
