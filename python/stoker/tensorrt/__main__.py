"""Runs a program with `import tensorrt` giving stoker.tensorrt.

usage: python -m stoker.tensorrt [--major 7|8|10] SCRIPT [ARGUMENT ...]
       python -m stoker.tensorrt [--major 7|8|10] -m MODULE [ARGUMENT ...]

--major states the generation of TensorRT that the program was written for.
"""

import sys

from .. import _stand_in
from . import install


def main(arguments: list[str]) -> int:
    major = None
    if arguments and arguments[0].partition("=")[0] == "--major":
        _, major, *arguments = [*arguments[0].split("=", 1), *arguments[1:], *[""] * (arguments == ["--major"])]
        if major not in ("7", "8", "10"):
            print(f"--major is {major!r}, but must be 7, 8 or 10", file=sys.stderr)
            return 2
    install(int(major) if major else None)
    return _stand_in.run_program("tensorrt", arguments, __doc__)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
