"""Runs a program with `import onnxruntime` giving stoker.onnxruntime.

usage: python -m stoker.onnxruntime SCRIPT [ARGUMENT ...]
       python -m stoker.onnxruntime -m MODULE [ARGUMENT ...]
"""

import sys

from .._stand_in import run_program

if __name__ == "__main__":
    sys.exit(run_program("onnxruntime", sys.argv[1:], __doc__))
