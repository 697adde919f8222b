"""Running an engine on raw pointers."""

import ctypes
import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import DTYPE_OF_TYPE, TYPE_OF_DTYPE, Pointer
from .._errors import Error
from ._bindings import Binding, Family
from ._convert import Converter, InPlaceContext
from ._logger import Reporter, on_error
from ._types import Dims, nptype, presented_type, volume

if TYPE_CHECKING:
    from ._engine import ICudaEngine

_ALIGNMENT = 256


class IOutputAllocator:
    """The base of a program's allocator, which overrides one of the reallocate methods."""

    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int | None:
        raise NotImplementedError("an IOutputAllocator must define reallocate_output")

    def reallocate_output_async(self, tensor_name: str, memory: int, size: int, alignment: int, stream: int) -> Any:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        pass


class IProfiler:
    """The base of a program's profiler. It hears of each kernel after a run that waits."""

    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name}: {ms:g}ms")


class Profiler(IProfiler):
    """Prints."""


@functools.cache
def _buffer_type(type: int, family: Family) -> int:
    """The type in which a program's buffer holds a tensor."""
    return TYPE_OF_DTYPE[np.dtype(nptype(presented_type(DTYPE_OF_TYPE[type], narrow=family is Family.INDEX)))]


def _may_hold_axes(binding: Binding) -> bool:
    return len(binding.shape) <= 1 and DTYPE_OF_TYPE[binding.type].kind == "i"


class IExecutionContext(Reporter):
    def __init__(self, engine: "ICudaEngine") -> None:
        super().__init__(engine.logger)
        self.engine = engine
        self.active_optimization_profile = 0
        self.profiler: IProfiler | None = None
        self._bindings = engine._bindings
        self._context = engine._engine._context_of(InPlaceContext)
        self._gpu = engine._engine._gpu
        self._converters = {binding: Converter(engine._engine.device) for binding in self._bindings.all}
        self._shapes = {binding: binding.shape for binding in self._bindings.inputs}
        self._values: dict[Binding, np.ndarray[Any, Any]] = {}
        self._batched: set[Binding] = set()  # the inputs whose first dimension follows `batch_size`
        self._addresses: dict[Binding, int] = {}
        self._allocators: dict[Binding, IOutputAllocator] = {}
        self._predicted: dict[Binding, Dims] | None = None
        self._found: dict[Binding, Dims] = {}  # the shapes that only the last run could tell

    # ---- Shapes ----

    def infer_shapes(self) -> list[str]:
        """The inputs whose shapes are not yet set."""
        return [binding.name for binding, shape in self._shapes.items() if -1 in shape]

    @property
    def all_binding_shapes_specified(self) -> bool:
        return not self.infer_shapes()

    @property
    def all_shape_inputs_specified(self) -> bool:
        return all(b in self._values or b in self._addresses for b in self._bindings.inputs if b.values)

    def _set_shape(self, binding: Binding, sizes: Iterable[int]) -> bool:
        shape, declared = Dims(sizes), binding.port.shape
        if not binding.is_input:
            raise Error(f"{binding.name!r} is an output", "Set the shapes of the inputs; the outputs follow.")
        fits = declared is None or (
            len(shape) == len(declared)
            and all(isinstance(fixed, str) or fixed == size for fixed, size in zip(declared, shape, strict=True))
        )
        if not fits or any(size < 0 for size in shape):
            remedy = "Give every dimension, and change only the dynamic ones."
            raise Error(f"input {binding.name!r} has the shape {declared}, so it cannot be {shape}", remedy)
        if shape != self._shapes[binding]:
            self._shapes[binding] = shape
            self._predicted, self._found = None, {}
        return True

    def _output_shapes(self) -> dict[Binding, Dims]:
        """As far as the inputs' shapes tell. Needs all shapes to be set."""
        if self._predicted is None:
            outputs = self._bindings.outputs
            predicted = {binding: binding.shape for binding in outputs if binding.port.shape is not None}
            if len(predicted) < len(outputs) or any(-1 in shape for shape in predicted.values()):
                predicted = self._predict()
            self._predicted = predicted
        return self._predicted

    def _predict(self) -> dict[Binding, Dims]:
        inputs = {b.port.name: Pointer(0, b.type, tuple(shape), gpu=self._gpu) for b, shape in self._shapes.items()}
        try:
            shapes = self._context.output_shapes(inputs)
        except Error:
            if any(map(_may_hold_axes, self._bindings.inputs)):
                return {}  # its values choose the plan, so only a run can tell
            raise
        return {b: Dims(shape) for b in self._bindings.outputs if (shape := shapes[b.port.name]) is not None}

    def _shape(self, binding: Binding) -> Dims:
        if binding.is_input:
            return Dims(self._shapes[binding])
        known = {**self._output_shapes(), **self._found} if self.all_binding_shapes_specified else {}
        return Dims(known.get(binding, binding.shape))

    def _set_values(self, binding: Binding, values: Any) -> bool:
        self._values[binding] = np.array(values, binding.port.dtype).reshape(self._shapes[binding])
        self._found = {}
        return True

    @on_error(False)
    def set_input_shape(self, name: str, shape: Iterable[int]) -> bool:
        return self._set_shape(self._bindings.named(name), shape)

    @on_error(False)
    def set_binding_shape(self, binding: int, shape: Iterable[int]) -> bool:
        return self._set_shape(self._bindings.at(binding), shape)

    @on_error(False)
    def set_shape_input(self, binding: int, shape: Sequence[int]) -> bool:
        return self._set_values(self._bindings.at(binding), shape)

    @on_error(None)
    def get_tensor_shape(self, name: str) -> Dims | None:
        return self._shape(self._bindings.named(name))

    @on_error(None)
    def get_binding_shape(self, binding: int) -> Dims | None:
        return self._shape(self._bindings.at(binding))

    @on_error(False)
    def set_optimization_profile_async(self, profile_index: int, stream_handle: int = 0) -> bool:
        if not 0 <= profile_index < self._bindings.profile_count:
            raise Error(f"the engine has no profile {profile_index}", "Use an index below num_optimization_profiles.")
        self.active_optimization_profile = profile_index
        return True

    # ---- Addresses ----

    @on_error(False)
    def set_tensor_address(self, name: str, memory: int) -> bool:
        self._addresses[self._bindings.named(name)] = int(memory)
        return True

    def _read_values(self, binding: Binding, address: int) -> None:
        """A shape input's elements lie in host memory."""
        dtype = nptype(presented_type(binding.port.dtype))
        memory = ctypes.string_at(address, volume(self._shapes[binding]) * np.dtype(dtype).itemsize)
        self._set_values(binding, np.frombuffer(memory, dtype))

    @on_error(0)
    def get_tensor_address(self, name: str) -> int:
        return self._addresses.get(self._bindings.named(name), 0)

    @on_error(False)
    def set_output_allocator(self, name: str, output_allocator: IOutputAllocator) -> bool:
        self._allocators[self._bindings.named(name)] = output_allocator
        return True

    @on_error(None)
    def get_output_allocator(self, name: str) -> IOutputAllocator | None:
        return self._allocators.get(self._bindings.named(name))

    def _by_binding(self, pointers: Sequence[int | None]) -> dict[Binding, int]:
        every = self._bindings.all
        start = self.active_optimization_profile * len(every) if len(pointers) > len(every) else 0
        block = list(pointers)[start : start + len(every)]
        if len(block) < len(every):
            names = [binding.name for binding in every]
            raise Error(f"{len(pointers)} bindings are too few for {names}", "Pass a pointer for each, in that order.")
        return {binding: int(pointer or 0) for binding, pointer in zip(every, block, strict=True)}

    # ---- Running ----

    @on_error(False)
    def execute_async_v3(self, stream_handle: int) -> bool:
        for binding in self._bindings.inputs:
            if binding.values and self._addresses.get(binding):
                self._read_values(binding, self._addresses[binding])
        return self._run(self._addresses, Family.NAME, int(stream_handle or 0))

    @on_error(False)
    def execute_v2(self, bindings: Sequence[int]) -> bool:
        return self._run(self._by_binding(bindings), self._bindings.last_queried(), None)

    @on_error(False)
    def execute_async_v2(self, bindings: Sequence[int], stream_handle: int, input_consumed: Any = None) -> bool:
        if input_consumed is not None:
            raise Error("Stoker does not record `input_consumed`", "Record an event on the stream after this call.")
        return self._run(self._by_binding(bindings), self._bindings.family_of_old_calls(), int(stream_handle or 0))

    @on_error(False)
    def execute(self, batch_size: int | None = None, bindings: Sequence[int] = ()) -> bool:
        self._set_batch(batch_size)
        return self._run(self._by_binding(bindings), self._bindings.family_of_old_calls(), None)

    @on_error(False)
    def execute_async(
        self,
        batch_size: int | None = None,
        bindings: Sequence[int] = (),
        stream_handle: int = 0,
        input_consumed: Any = None,
    ) -> bool:
        self._set_batch(batch_size)
        return self.execute_async_v2(bindings, stream_handle, input_consumed)

    def _set_batch(self, batch_size: int | None) -> None:
        """An implicit batch size sets each input's first dimension, where that is dynamic and not set otherwise."""
        if batch_size is None:
            return
        for binding, shape in self._shapes.items():
            if binding in self._batched or (shape[:1] == (-1,) and -1 not in shape[1:]):
                self._set_shape(binding, (batch_size, *shape[1:]))
                self._batched.add(binding)
        if batch_size != 1 and all(shape[:1] != (batch_size,) for shape in self._shapes.values()):
            self._warn(f"batch_size={batch_size} has no effect, as the inputs' shapes hold the batch size already.")

    def _buffer(self, binding: Binding, address: int, shape: Iterable[int], family: Family) -> Pointer:
        sizes = tuple(shape)
        if not address and volume(sizes):
            raise Error(f"{binding.name!r} has no address", "Give it with set_tensor_address, or among the bindings.")
        return Pointer(address, _buffer_type(binding.type, family), sizes, gpu=self._gpu)

    def _input(self, binding: Binding, address: int, family: Family, stream: int | None) -> Any:
        shape = self._shapes[binding]
        if -1 in shape:
            remedy = "Call set_input_shape or set_binding_shape before running."
            raise Error(f"input {binding.name!r} has the shape {shape}, whose dynamic dimensions are not set", remedy)
        if binding in self._values:
            return self._values[binding]
        buffer = self._buffer(binding, address, shape, family)
        return (
            buffer if buffer.type == binding.type else self._converters[binding].convert(buffer, binding.type, stream)
        )

    def _output(self, binding: Binding, address: int, shape: Dims, family: Family, stream: int | None) -> Pointer:
        if allocator := self._allocators.get(binding):
            size = max(1, volume(shape) * DTYPE_OF_TYPE[_buffer_type(binding.type, family)].itemsize)
            address = int(allocator.reallocate_output_async(binding.name, address, size, _ALIGNMENT, stream or 0) or 0)
            allocator.notify_shape(binding.name, Dims(shape))
        return self._buffer(binding, address, shape, family)

    def _run(self, addresses: dict[Binding, int], family: Family, stream: int | None) -> bool:
        inputs = {b.port.name: self._input(b, addresses.get(b, 0), family, stream) for b in self._bindings.inputs}
        outputs = {
            binding.port.name: self._output(binding, addresses.get(binding, 0), shape, family, stream)
            for binding, shape in self._output_shapes().items()
            if -1 not in shape and _buffer_type(binding.type, family) == binding.type
        }
        results = self._context.run(inputs, outputs, stream)

        # The other outputs are copied, as their size was not known or their type differs.
        for binding in self._bindings.outputs:
            if binding.port.name not in outputs:
                result = results[binding.port.name]
                shape = self._found[binding] = Dims(result.shape)
                buffer = self._output(binding, addresses.get(binding, 0), shape, family, stream)
                self._converters[binding].convert(result, buffer.type, stream, buffer)

        if self.profiler and stream is None:
            for kernel in self._context.profile(inputs)["kernels"]:
                name = " + ".join(node["name"] or node["op_type"] for node in kernel["nodes"]) or kernel["name"]
                self.profiler.report_layer_time(name, kernel["seconds"] * 1e3)
        return True
