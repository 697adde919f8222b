"""Options. Those that only steer ONNX Runtime's own threads, arenas and rewrites are kept, and have no effect."""

import enum
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import _errors
from .._context import Context
from ._devices import OrtEpDevice, OrtExecutionProviderDevicePolicy, providers_for
from ._errors import Unsupported
from ._value import HOST, OrtValue


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = CPU = -1
    DEFAULT = 0


@dataclass
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType

    @classmethod
    def _for_device(cls, gpu: int) -> "OrtMemoryInfo":
        name = "Cpu" if gpu == HOST else "Cuda"
        return cls(name, OrtAllocatorType.ORT_DEVICE_ALLOCATOR, max(gpu, 0), OrtMemType.DEFAULT)


class OrtArenaCfg:
    def __init__(self, *settings: object) -> None:
        self.settings = settings


# ---- For the whole process ----


@dataclass
class Defaults:
    log_severity_level: int = 2
    intra_op_num_threads: int = 0
    is_seeded: bool = False


defaults = Defaults()


def set_default_logger_severity(severity: int) -> None:
    defaults.log_severity_level = severity


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    defaults.intra_op_num_threads = intra_op_num_threads


def set_seed(seed: int) -> None:
    """Stoker has no seed for the whole process, so models that draw random numbers are refused from now on."""
    defaults.is_seeded = True


def log_from(severity: int) -> Callable[[int, str], None]:
    """Passes on the messages of at least this severity, from 0 for debugging to 4 for none."""
    least = logging.DEBUG * (1 + (severity if severity >= 0 else defaults.log_severity_level))

    def log(level: int, message: str) -> None:
        if level >= least or level < logging.WARNING:  # the rest reach only a logger that the program set up
            _errors.log(level, message)

    return log


# ---- For a session, and for a run ----


def _config_entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"there is no configuration entry {key!r}")
    return entries[key]


class SessionOptions:
    def __init__(self) -> None:
        self.intra_op_num_threads = self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.execution_order = ExecutionOrder.DEFAULT
        self.enable_cpu_mem_arena = self.enable_mem_pattern = self.enable_mem_reuse = True
        self.use_per_session_threads = True
        self.use_deterministic_compute = False
        self.enable_profiling = False
        self.profile_file_prefix = "onnxruntime_profile_"
        self.optimized_model_filepath = self.logid = ""
        self.log_severity_level, self.log_verbosity_level = -1, 0
        self._entries: dict[str, str] = {}
        self._sizes: dict[str, int] = {}
        self._initializers: dict[str, OrtValue] = {}
        self._data_files: dict[str, memoryview] = {}
        self._plugins: list[str] = []
        self._providers: list[Any] = []

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _config_entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Any size runs."""

    def add_initializer(self, name: str, value: OrtValue) -> None:
        self._initializers[name] = value

    def add_external_initializers(self, names: list[str], values: list[OrtValue]) -> None:
        self._initializers.update(zip(names, values, strict=True))

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._data_files[name] = memoryview(buffer).cast("B")[:length]

    def register_custom_ops_library(self, path: str | os.PathLike[str]) -> None:
        """It must be a library of Stoker's plugins."""
        self._plugins.append(os.fspath(path))

    def add_provider(self, name: str, options: Mapping[str, Any]) -> None:
        self._providers.append((name, options))

    def add_provider_for_devices(self, devices: Sequence[OrtEpDevice], options: Mapping[str, Any]) -> None:
        for device in devices:
            self.add_provider(device.ep_name, {**device.ep_options, **options})

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy) -> None:
        self._providers = providers_for(policy)

    def has_providers(self) -> bool:
        return bool(self._providers)


class RunOptions:
    def __init__(self) -> None:
        self.log_severity_level, self.log_verbosity_level = -1, 0
        self.logid = ""
        self.only_execute_path_to_fetches = False
        self._terminate = False
        self._entries: dict[str, str] = {}
        self._running: set[Context] = set()

    @property
    def terminate(self) -> bool:
        return self._terminate

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminate = value
        for context in list(self._running) if value else ():
            context.cancel()

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _config_entry(self._entries, key)

    def add_active_adapter(self, adapter: Any) -> None:
        raise Unsupported("Stoker reads no adapter files: pass the adapter's weights as inputs")
