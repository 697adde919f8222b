"""Loading an engine, and asking it about its inputs and outputs."""

import ctypes
import operator
import os
from collections.abc import Callable, Iterator
from typing import Any

from .._errors import Error
from . import _core
from . import _enums as e
from ._allocators import core_allocator
from ._context import IExecutionContext
from ._interfaces import IGpuAllocator, IStreamReader, IStreamReaderV2
from ._logger import ILogger, Reporter, on_error
from ._parser import as_memory
from ._registry import IPluginRegistry, get_plugin_registry
from ._types import DataType, Dims, Flagged, IHostMemory, from_dims

Key = int | str  # a binding's index or name
_READ_AT_ONCE = 1 << 24


class ISerializationConfig(Flagged):
    pass


def _fact(read: Callable[[Any], Any], failure: Any) -> Callable[..., Any]:
    """A method that tells something of a binding, which is the same in every profile."""

    def tell(self: "ICudaEngine", name: Any = None, profile_index: int = 0, binding: Any = None) -> Any:
        return read(self._find(binding if name is None else name))

    return on_error(failure)(tell)


class ICudaEngine(Reporter):
    engine_capability = e.EngineCapability.STANDARD
    hardware_compatibility_level = e.HardwareCompatibilityLevel.NONE
    tactic_sources = num_aux_streams = 0
    streamable_weights_size = minimum_weight_streaming_budget = weight_streaming_scratch_memory_size = 0
    weight_streaming_budget = weight_streaming_budget_v2 = 0

    def __init__(self, handle: _core.Handle, logger: ILogger) -> None:
        super().__init__(logger)
        self._handle = handle
        self._pointer = handle.pointer
        self._facts = facts = handle.pointer.contents
        self._found: dict[Key, Any] = {}
        self.name = _core.decode(facts.name)
        self.num_io_tensors: int = facts.tensor_count
        self.num_optimization_profiles: int = facts.profile_count
        self.num_bindings: int = self.num_io_tensors * self.num_optimization_profiles
        self.max_batch_size: int = facts.max_batch_size
        self.has_implicit_batch_dimension: bool = facts.implicit_batch
        self.refittable: bool = facts.refittable
        self.profiling_verbosity = e.ProfilingVerbosity(facts.verbosity)
        self._names = list(map(_core.decode, facts.binding_names[: self.num_bindings]))

    def _find(self, key: Key) -> Any:
        if key not in self._found:
            name, index = (_core.encode(key), 0) if isinstance(key, str) else (None, operator.index(key))
            self._found[key] = _core.obtain(
                ctypes.POINTER(_core.Binding), "trt_find", self._pointer, name, index
            ).contents
        return self._found[key]

    def serialize(self) -> IHostMemory | None:
        return self.serialize_with_config(self.create_serialization_config())

    def create_serialization_config(self) -> ISerializationConfig:
        config = ISerializationConfig()
        if self._facts.is_stripped:
            config.set_flag(e.SerializationFlag.EXCLUDE_WEIGHTS)
        return config

    @on_error(None)
    def serialize_with_config(self, config: ISerializationConfig) -> IHostMemory | None:
        stripped = ctypes.c_bool(config.get_flag(e.SerializationFlag.EXCLUDE_WEIGHTS))
        handle = _core.obtain(ctypes.c_void_p, "trt_serialize", self._pointer, stripped)
        plan: IHostMemory = _core.take_bytes(handle, IHostMemory)
        return plan

    @on_error(None)
    def create_execution_context(
        self, strategy: e.ExecutionContextAllocationStrategy | None = None
    ) -> IExecutionContext | None:
        return self._pass_on(IExecutionContext(self))

    create_execution_context_without_device_memory = create_execution_context

    @on_error(0)
    def get_device_memory_size_for_profile(self, profile_index: int) -> int:
        return int(_core.obtain(ctypes.c_int64, "trt_memory_size", self._pointer, int(profile_index)).value)

    get_device_memory_size_for_profile_v2 = get_device_memory_size_for_profile

    @property
    def device_memory_size(self) -> int:
        return self.get_device_memory_size_for_profile(-1)

    device_memory_size_v2 = device_memory_size

    def get_weight_streaming_automatic_budget(self) -> int:
        return 0

    def create_engine_inspector(self) -> "EngineInspector":
        return self._pass_on(EngineInspector(self))

    @property
    @on_error(0)
    def num_layers(self) -> int:
        return int(_core.obtain(ctypes.c_int32, "trt_layer_count", self._pointer).value)

    def is_debug_tensor(self, name: str) -> bool:
        return bool(_core.function("trt_is_debug_tensor", ctypes.c_bool)(self._pointer, _core.encode(name)))

    # ---- By name, as in TensorRT 8.5 and later, and by binding index, as in 7 and 8 ----

    get_tensor_mode = _fact(
        lambda b: e.TensorIOMode.INPUT if b.is_input else e.TensorIOMode.OUTPUT, e.TensorIOMode.NONE
    )
    binding_is_input = _fact(lambda b: b.is_input, False)
    is_shape_inference_io = is_shape_binding = _fact(lambda b: b.is_shape, False)
    is_execution_binding = _fact(lambda b: not b.is_shape, False)
    get_tensor_location = get_location = _fact(lambda b: e.TensorLocation(b.on_host), None)
    get_tensor_format = get_binding_format = _fact(lambda b: e.TensorFormat(b.format), None)
    get_tensor_format_desc = get_binding_format_desc = _fact(lambda b: _core.decode(b.format_description), None)
    get_tensor_vectorized_dim = get_binding_vectorized_dim = _fact(lambda b: b.vectorized_axis, -1)
    get_tensor_components_per_element = get_binding_components_per_element = _fact(lambda b: b.components, -1)

    @on_error(None)
    def get_tensor_name(self, index: int) -> str | None:
        return _core.decode(self._find(index if index < self.num_io_tensors else index + self.num_bindings).name)

    @on_error(None)
    def get_binding_name(self, index: int) -> str | None:
        self._find(index)
        return self._names[index]

    def get_binding_index(self, name: str) -> int:
        """-1 for an unknown name. Profile k has the k-th block of indices, with names such as "x [profile 1]"."""
        return self._names.index(name) if name in self._names else -1

    @on_error(None)
    def get_tensor_shape(self, name: Key) -> Dims | None:
        return from_dims(_core.obtain(_core.Dims, "trt_binding_shape", self._pointer, ctypes.byref(self._find(name))))

    def get_binding_shape(self, binding: Key) -> Dims | None:
        return self.get_tensor_shape(binding)

    @on_error(None)
    def _type(self, key: Key, by_index: bool) -> DataType | None:
        return DataType(_core.function("trt_binding_type", ctypes.c_int32)(ctypes.byref(self._find(key)), by_index))

    def get_tensor_dtype(self, name: str) -> DataType | None:
        return self._type(name, False)

    def get_binding_dtype(self, binding: Key) -> DataType | None:
        return self._type(binding, True)

    def get_tensor_bytes_per_component(self, name: str, profile_index: int = 0) -> Any:
        return getattr(self.get_tensor_dtype(name), "itemsize", -1)

    def get_binding_bytes_per_component(self, binding: Key) -> Any:
        return getattr(self.get_binding_dtype(binding), "itemsize", -1)

    @on_error(None)
    def _range(self, key: Key, profile: int, of_values: bool) -> list[Any] | None:
        bounds = _core.obtain(
            _core.Dims * 3, "trt_binding_range", self._pointer, ctypes.byref(self._find(key)), int(profile), of_values
        )
        return [list(from_dims(bound)) if of_values else from_dims(bound) for bound in bounds]

    def get_tensor_profile_shape(self, name: str, profile_index: int) -> list[Dims] | None:
        return self._range(name, profile_index, False)

    def _range_in_any_order(self, first: Any, second: Any, of_values: bool) -> list[Any] | None:
        """Some programs give a name first, as get_tensor_profile_shape takes it."""
        key, profile = (first, second) if isinstance(first, str) else (second, first)
        return self._range(key, profile, of_values)

    def get_profile_shape(self, profile_index: Any, binding: Any) -> list[Dims] | None:
        return self._range_in_any_order(profile_index, binding, False)

    def get_profile_shape_input(self, profile_index: Any, binding: Any) -> list[list[int]] | None:
        return self._range_in_any_order(profile_index, binding, True)

    def get_tensor_profile_values(self, name: Any, profile_index: Any) -> list[list[int]] | None:
        return self._range_in_any_order(name, profile_index, True)

    def __len__(self) -> int:
        return self.num_bindings

    def __iter__(self) -> Iterator[str]:
        return iter(self._names[: self.num_io_tensors] if _core.generation() == 10 else self._names)

    def __getitem__(self, key: Key) -> Key:
        return self.get_binding_index(key) if isinstance(key, str) else self._names[key]


class EngineInspector(Reporter):
    """Its layers are the engine's kernels, named after the layers that they compute."""

    execution_context: IExecutionContext | None = None

    def __init__(self, engine: ICudaEngine) -> None:
        super().__init__(engine.logger)
        self._engine = engine

    @on_error(None)
    def get_layer_information(self, layer_index: int, format: e.LayerInformationFormat) -> str | None:
        return _core.decode(
            _core.obtain(
                ctypes.c_char_p, "trt_inspect", self._engine._pointer, int(layer_index), bool(int(format))
            ).value
        )

    def get_engine_information(self, format: e.LayerInformationFormat) -> str | None:
        return self.get_layer_information(-1, format)


class EngineSource(Reporter):
    """What a builder and a runtime share."""

    num_DLA_cores = 0
    max_threads = os.cpu_count() or 1
    gpu_allocator: IGpuAllocator | None = None

    def get_plugin_registry(self) -> IPluginRegistry:
        return get_plugin_registry()

    def _open(self, function: str, *arguments: Any) -> ICudaEngine:
        log, allocator = self._library_log(), core_allocator(self.gpu_allocator)
        pointer = _core.obtain(ctypes.POINTER(_core.Engine), function, *arguments, log, allocator)
        return self._pass_on(ICudaEngine(_core.Handle(pointer, "trt_engine_release", log, allocator), self.logger))


def _read_all(reader: IStreamReader | IStreamReaderV2) -> Any:
    def read(_: None, to: int, size: int, got: Any) -> None:
        size = min(size, _READ_AT_ONCE)
        piece = bytes((reader.read(size, 0) if isinstance(reader, IStreamReaderV2) else reader.read(size)) or b"")
        if len(piece) > size:
            raise Error(f"it gave {len(piece)} bytes when asked for {size}")
        ctypes.memmove(to, piece, len(piece))
        got[0] = len(piece)

    described = _core.Reader(_core.callback(_core.Reader, "read", read))
    return _core.take_bytes(_core.obtain(ctypes.c_void_p, "trt_read_plan", described))


class Runtime(EngineSource):
    DLA_core = -1
    temporary_directory: str | None = None
    tempfile_control_flags = 3
    engine_host_code_allowed = False

    @on_error(None)
    def deserialize_cuda_engine(self, serialized_engine: Any, plugin_factory: None = None) -> ICudaEngine | None:
        if serialized_engine is None:
            raise Error("there is no engine to deserialize", "The build gave None; its reason is earlier in the log.")
        if isinstance(serialized_engine, IStreamReader | IStreamReaderV2):
            serialized_engine = _read_all(serialized_engine)
        return self._open("trt_load", *as_memory(serialized_engine), _core.generation())

    def load_runtime(self, path: str) -> "Runtime":
        """Every runtime here loads every engine."""
        return Runtime(self.logger)
