"""Runs a program with `import tensorrt` giving stoker.tensorrt.

usage: python -m stoker.tensorrt SCRIPT [ARGUMENT ...]
       python -m stoker.tensorrt -m MODULE [ARGUMENT ...]
"""

import os
import runpy
import sys

from . import install


def main(arguments: list[str]) -> int:
    is_module = arguments[:1] == ["-m"]
    sys.argv = arguments[is_module:]
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__, end="")
        return 0
    if not sys.argv or not (is_module or os.path.exists(sys.argv[0])):
        print(f"there is no script {sys.argv[0]!r}" if sys.argv else __doc__.rstrip(), file=sys.stderr)
        return 2
    install()
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        if not sys.flags.safe_path:  # as under `python SCRIPT`, its folder takes the working folder's place
            sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
        runpy.run_path(sys.argv[0], run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
