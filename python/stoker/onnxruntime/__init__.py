"""ONNX Runtime's Python interface over Stoker.

    import stoker.onnxruntime as ort

The CUDA and TensorRT providers both mean Stoker's GPU back end. Stoker is not affiliated with Microsoft.
"""

import functools as _functools

from .. import __version__ as _stoker_version
from .. import _stand_in
from . import _tools
from . import capi as capi
from ._binding import IOBinding as IOBinding
from ._devices import OrtEpDevice as OrtEpDevice
from ._devices import OrtExecutionProviderDevicePolicy as OrtExecutionProviderDevicePolicy
from ._devices import OrtHardwareDevice as OrtHardwareDevice
from ._devices import OrtHardwareDeviceType as OrtHardwareDeviceType
from ._devices import get_ep_devices as get_ep_devices
from ._devices import register_execution_provider_library as register_execution_provider_library
from ._metadata import NodeArg as NodeArg
from ._model_file import ModelMetadata as ModelMetadata
from ._options import ExecutionMode as ExecutionMode
from ._options import ExecutionOrder as ExecutionOrder
from ._options import GraphOptimizationLevel as GraphOptimizationLevel
from ._options import OrtAllocatorType as OrtAllocatorType
from ._options import OrtArenaCfg as OrtArenaCfg
from ._options import OrtMemoryInfo as OrtMemoryInfo
from ._options import OrtMemType as OrtMemType
from ._options import RunOptions as RunOptions
from ._options import SessionOptions as SessionOptions
from ._options import set_default_logger_severity as set_default_logger_severity
from ._options import set_global_thread_pool_sizes as set_global_thread_pool_sizes
from ._options import set_seed as set_seed
from ._providers import get_all_providers as get_all_providers
from ._providers import get_available_providers as get_available_providers
from ._providers import get_device as get_device
from ._session import InferenceSession as InferenceSession
from ._value import OrtDevice as OrtDevice
from ._value import OrtValue as OrtValue

__version__ = "1.23.0"  # whose interface this is; _stand_ins/onnxruntime says the same
version, package_name, cuda_version = __version__, "onnxruntime", ""
SessionIOBinding = IOBinding
__path__ += _tools.installed_folders()

install = _functools.partial(_stand_in.install, "onnxruntime")
"""Makes `import onnxruntime` give this module, here and in child processes."""


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"Stoker {_stoker_version}, standing in for ONNX Runtime {__version__}"


def print_debug_info() -> None:
    print(get_build_info(), *get_available_providers(), sep="\n")


def _needless(*arguments: object, **keywords: object) -> None:
    """Stoker sends no telemetry, loads its own libraries, manages its own memory and has one level of verbosity."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = set_default_logger_verbosity = _needless
create_and_register_allocator = create_and_register_allocator_v2 = _needless
