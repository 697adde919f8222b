"""Running an engine on raw pointers."""

import atexit
import ctypes
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from . import _core
from ._allocators import core_allocator
from ._enums import ProfilingVerbosity, TensorLocation
from ._interfaces import IDebugListener, IGpuAllocator, IOutputAllocator, IProfiler
from ._logger import Reporter, on_error
from ._types import DataType, Dims, from_dims

if TYPE_CHECKING:
    from ._engine import ICudaEngine

_ALIGNMENT = 256
_EXECUTE, _ENQUEUE, _ENQUEUE_V2, _EXECUTE_V2, _ENQUEUE_V3 = range(5)

_living: weakref.WeakSet[_core.Handle] = weakref.WeakSet()


@atexit.register
def _settle_all() -> None:
    """While Python can still be told of what went wrong in the last runs."""
    for handle in list(_living):
        _core.function("trt_settle", None)(handle.pointer)


class IExecutionContext(Reporter):
    name = "Unnamed Context"
    profiler: IProfiler | None = None
    enqueue_emits_profile = True
    debug_sync = False
    nvtx_verbosity = ProfilingVerbosity.LAYER_NAMES_ONLY
    persistent_cache_limit = 0

    def __init__(self, engine: "ICudaEngine") -> None:
        super().__init__(engine.logger)
        self.engine = engine
        self._pointer = _core.obtain(ctypes.POINTER(_core.Context), "trt_context_create", engine._pointer)
        self._state = state = self._pointer.contents
        self._handle = _core.Handle(self._pointer, "trt_context_release", engine._handle)
        _living.add(self._handle)
        self._late_reporter = late = Reporter(self.logger)  # which outlives this object, to tell of its last run
        self._temporary_allocator: IGpuAllocator | None = None
        self._allocators: dict[int, IOutputAllocator] = {}
        self._listener: IDebugListener | None = None
        this = weakref.proxy(self)  # so that its memory is freed as soon as the program lets go of it
        state.allocate_output = _core.callback(_core.Context, "allocate_output", lambda _, *rest: this._allocate(*rest))
        state.report_time = _core.callback(
            _core.Context, "report_time", lambda _, name, ms: this.profiler.report_layer_time(_core.decode(name), ms)
        )
        state.report_tensor = _core.callback(
            _core.Context, "report_tensor", lambda _, *rest: this._report_tensor(*rest)
        )
        state.report_error = _core.callback(
            _core.Context, "report_error", lambda _, error: late._report(_core.take_error(error))
        )

    @property
    def error_recorder(self) -> Any:
        return self._late_reporter.error_recorder

    @error_recorder.setter
    def error_recorder(self, recorder: Any) -> None:
        self._late_reporter.error_recorder = recorder

    def _binding(self, key: int | str) -> Any:
        return ctypes.byref(self.engine._find(key))

    def _slot(self, name: str) -> Any:
        return self._state.slots[self.engine._find(name).position]

    # ---- Profiles and shapes ----

    @property
    def active_optimization_profile(self) -> int:
        return int(self._state.profile)

    @active_optimization_profile.setter
    def active_optimization_profile(self, profile_index: int) -> None:
        self.set_optimization_profile_async(profile_index)

    @on_error(False)
    def set_optimization_profile_async(self, profile_index: int, stream_handle: int = 0) -> bool:
        _core.call("trt_set_profile", self._pointer, int(profile_index))
        return True

    def _missing(self, of_values: bool) -> list[str]:
        is_missing = _core.function("trt_is_missing", ctypes.c_bool)
        return [
            name
            for i, name in enumerate(self.engine._names[: self.engine.num_io_tensors])
            if is_missing(self._pointer, i, of_values)
        ]

    def infer_shapes(self) -> list[str]:
        """The inputs whose shapes or values are not yet set."""
        return list(dict.fromkeys(self._missing(False) + self._missing(True)))

    @property
    def all_binding_shapes_specified(self) -> bool:
        return not self._missing(False)

    @property
    def all_shape_inputs_specified(self) -> bool:
        return not self._missing(True)

    @on_error(False)
    def set_input_shape(self, name: int | str, shape: Iterable[int]) -> bool:
        _core.call("trt_set_shape", self._pointer, self._binding(name), ctypes.byref(_core.to_dims(shape)))
        return True

    def set_binding_shape(self, binding: int, shape: Iterable[int]) -> bool:
        return self.set_input_shape(binding, shape)

    @on_error(False)
    def set_shape_input(self, binding: int, shape: Sequence[int]) -> bool:
        _core.call(
            "trt_set_values", self._pointer, self._binding(binding), (ctypes.c_int32 * len(shape))(*shape), len(shape)
        )
        return True

    @on_error(None)
    def _dims(self, what: str, key: int | str) -> Dims | None:
        return from_dims(_core.obtain(_core.Dims, f"trt_get_{what}", self._pointer, self._binding(key)))

    def get_tensor_shape(self, name: str) -> Dims | None:
        return self._dims("shape", name)

    def get_binding_shape(self, binding: int) -> Dims | None:
        return self._dims("shape", binding)

    def get_shape(self, binding: int) -> Dims | None:
        """A shape input's values."""
        return self._dims("values", binding)

    def get_tensor_strides(self, name: str) -> Dims | None:
        return self._dims("strides", name)

    def get_strides(self, binding: int) -> Dims | None:
        return self._dims("strides", binding)

    @on_error(-1)
    def get_max_output_size(self, name: str) -> int:
        return int(_core.obtain(ctypes.c_int64, "trt_max_output_size", self._pointer, self._binding(name)).value)

    # ---- Memory ----

    @on_error(False)
    def set_tensor_address(self, name: str, memory: int) -> bool:
        self._slot(name).address = int(memory or 0)
        return True

    @on_error(0)
    def get_tensor_address(self, name: str) -> int:
        return self._slot(name).address or 0

    @on_error(False)
    def set_output_allocator(self, name: str, output_allocator: IOutputAllocator) -> bool:
        self._allocators[self.engine._find(name).position] = output_allocator
        self._slot(name).has_allocator = output_allocator is not None
        return True

    @on_error(None)
    def get_output_allocator(self, name: str) -> IOutputAllocator | None:
        return self._allocators.get(self.engine._find(name).position)

    def _allocate(self, output: Any, shape: Any, size: int, stream: int | None, address: Any) -> None:
        allocator, name = self._allocators[output[0].position], _core.decode(output[0].name)
        address[0] = int(allocator.reallocate_output_async(name, address[0] or 0, size, _ALIGNMENT, stream or 0) or 0)
        allocator.notify_shape(name, from_dims(shape[0]))

    def set_device_memory(self, memory: int, size: int) -> None:
        self._state.memory, self._state.memory_size = int(memory or 0), size

    @property
    def device_memory(self) -> int:
        return self._state.memory or 0

    @device_memory.setter
    def device_memory(self, memory: int) -> None:
        self.set_device_memory(memory, -1)

    @on_error(0)
    def update_device_memory_size_for_shapes(self) -> int:
        return int(_core.obtain(ctypes.c_int64, "trt_memory_size_for_shapes", self._pointer).value)

    @property
    def temporary_allocator(self) -> IGpuAllocator | None:
        return self._temporary_allocator

    @temporary_allocator.setter
    def temporary_allocator(self, allocator: IGpuAllocator | None) -> None:
        if allocator is not self._temporary_allocator:
            self._handle.needed.append(described := core_allocator(allocator))
            _core.call("trt_set_allocator", self._pointer, described)
            self._temporary_allocator = allocator

    def set_aux_streams(self, aux_streams: Sequence[int]) -> None:
        """A run uses only the stream that it is given."""

    # ---- Debug tensors ----

    def set_debug_listener(self, listener: IDebugListener | None) -> bool:
        self._listener = listener
        self._state.has_debug_listener = listener is not None
        return True

    def get_debug_listener(self) -> IDebugListener | None:
        return self._listener

    @on_error(False)
    def _debug_state(self, name: str | None, flag: bool | None) -> bool:
        state = ctypes.c_bool(bool(flag))
        _core.call("trt_debug_state", self._pointer, name and _core.encode(name), flag is not None, ctypes.byref(state))
        return state.value or flag is not None

    def set_tensor_debug_state(self, name: str, flag: bool) -> bool:
        return self._debug_state(name, flag)

    def set_all_tensors_debug_state(self, flag: bool) -> bool:
        return self._debug_state(None, flag)

    def get_debug_state(self, name: str) -> bool:
        return self._debug_state(name, None)

    def _report_tensor(
        self, name: bytes, address: int, on_host: bool, dtype: int, shape: Any, stream: int | None
    ) -> None:
        assert self._listener is not None
        self._listener.process_debug_tensor(
            address, TensorLocation(on_host), DataType(dtype), from_dims(shape[0]), _core.decode(name), stream or 0
        )

    # ---- Running ----

    def set_input_consumed_event(self, event: Any) -> bool:
        self._state.input_consumed = _core.address(event)
        return True

    def get_input_consumed_event(self) -> int:
        return self._state.input_consumed or 0

    @on_error(False)
    def _run(
        self, call: int, bindings: Sequence[Any], stream: Any = 0, event: Any = 0, batch: int | None = None
    ) -> bool:
        self._state.has_profiler = self.profiler is not None
        self._state.enqueue_emits_profile = self.enqueue_emits_profile
        pointers = (ctypes.c_void_p * len(bindings))(*[int(pointer or 0) for pointer in bindings])
        run = _core.Run(
            call, -1 if batch is None else batch, len(pointers), pointers, _core.address(stream), _core.address(event)
        )
        _core.call("trt_execute", self._pointer, ctypes.byref(run))
        return True

    def execute_async_v3(self, stream_handle: int) -> bool:
        return self._run(_ENQUEUE_V3, (), stream_handle)

    def execute_v2(self, bindings: Sequence[int]) -> bool:
        return self._run(_EXECUTE_V2, bindings)

    def execute_async_v2(self, bindings: Sequence[int], stream_handle: int, input_consumed: Any = None) -> bool:
        return self._run(_ENQUEUE_V2, bindings, stream_handle, input_consumed)

    def execute(self, batch_size: int | None = None, bindings: Sequence[int] = ()) -> bool:
        return self._run(_EXECUTE, bindings, batch=self._batch(batch_size))

    def execute_async(
        self,
        batch_size: int | None = None,
        bindings: Sequence[int] = (),
        stream_handle: int = 0,
        input_consumed: Any = None,
    ) -> bool:
        return self._run(_ENQUEUE, bindings, stream_handle, input_consumed, self._batch(batch_size))

    def _batch(self, batch_size: int | None) -> int | None:
        return 1 if batch_size is None and self.engine.has_implicit_batch_dimension else batch_size

    @on_error(False)
    def report_to_profiler(self) -> bool:
        self._state.has_profiler = self.profiler is not None
        _core.call("trt_report_times", self._pointer)
        return True
