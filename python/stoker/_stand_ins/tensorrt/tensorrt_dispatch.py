"""TensorRT's dispatch runtime, which here is the whole of stoker.tensorrt."""

import sys

import stoker.tensorrt

sys.modules[__name__] = stoker.tensorrt
