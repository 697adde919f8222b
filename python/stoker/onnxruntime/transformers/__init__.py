"""The one helper of ONNX Runtime's tools that libraries need just to run a model."""

import sys

from .._tools import installed_folders

__path__ += installed_folders("transformers")
sys.path += __path__[1:]  # the other tools import one another by their bare names
