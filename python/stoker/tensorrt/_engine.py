"""Loading an engine, and asking it about its inputs and outputs."""

import functools
from collections.abc import Iterator
from typing import Any

from .._engine import Engine, load
from .._errors import Error
from ._bindings import Binding, Bindings
from ._context import IExecutionContext
from ._enums import ExecutionContextAllocationStrategy, TensorFormat, TensorIOMode, TensorLocation
from ._logger import ILogger, Reporter, on_error
from ._types import DataType, Dims, IHostMemory, presented_type


class ICudaEngine(Reporter):
    name = "Unnamed Network 0"
    has_implicit_batch_dimension = refittable = False
    device_memory_size = device_memory_size_v2 = 0  # a context allocates what it needs

    def __init__(self, engine: Engine, logger: ILogger) -> None:
        super().__init__(logger)
        self._engine = engine
        self._bindings = Bindings(engine)
        self.num_io_tensors = len(self._bindings.all)
        self.num_optimization_profiles = self._bindings.profile_count
        self.num_bindings = self.num_io_tensors * self.num_optimization_profiles
        self.max_batch_size = self._bindings.notes.get("max_batch_size", 1)

    @on_error(None)
    def serialize(self) -> IHostMemory | None:
        return IHostMemory(self._engine.serialize())

    @on_error(None)
    def create_execution_context(
        self, strategy: ExecutionContextAllocationStrategy | None = None
    ) -> IExecutionContext | None:
        if self._engine.device == "cpu":
            self._warn("Stoker runs this engine on the CPU, so every pointer that it is given must be a host pointer.")
        return IExecutionContext(self)

    create_execution_context_without_device_memory = create_execution_context

    @functools.cached_property
    def _settled_shapes(self) -> dict[Binding, Dims]:
        """Where the profiles fix every input, the outputs follow."""
        context = IExecutionContext(self)
        return context._output_shapes() if context.all_binding_shapes_specified else {}

    def _shape(self, binding: Binding) -> Dims:
        return Dims(binding.shape if binding.is_input else self._settled_shapes.get(binding, binding.shape))

    def _range(self, binding: Binding, ranges: list[list[Dims]], profile: int) -> list[Dims]:
        if not 0 <= profile < len(ranges):
            raise Error(f"{binding.name!r} has no range in profile {profile}", "Ask for an input, in a profile it has.")
        return [Dims(shape) for shape in ranges[profile]]

    # ---- By name: TensorRT 8.5 and later ----

    @on_error(None)
    def get_tensor_name(self, index: int) -> str | None:
        if not 0 <= index < self.num_io_tensors:
            raise self._bindings._unknown(index)
        return self._bindings.named(self._bindings.all[index].name).name

    @on_error(None)
    def get_tensor_shape(self, name: str) -> Dims | None:
        return self._shape(self._bindings.named(name))

    @on_error(None)
    def get_tensor_dtype(self, name: str) -> DataType | None:
        return presented_type(self._bindings.named(name, for_type=True).port.dtype)

    @on_error(TensorIOMode.NONE)
    def get_tensor_mode(self, name: str) -> TensorIOMode:
        return TensorIOMode.INPUT if self._bindings.named(name).is_input else TensorIOMode.OUTPUT

    @on_error(None)
    def get_tensor_profile_shape(self, name: str, profile_index: int) -> list[Dims] | None:
        binding = self._bindings.named(name)
        return self._range(binding, binding.ranges, profile_index)

    @on_error(False)
    def is_shape_inference_io(self, name: str) -> bool:
        return bool(self._bindings.named(name).values)

    def get_tensor_location(self, name: str) -> TensorLocation:
        return TensorLocation.HOST if self.is_shape_inference_io(name) else TensorLocation.DEVICE

    def get_tensor_format(self, name: str, profile_index: int = 0) -> TensorFormat:
        return TensorFormat.LINEAR

    def get_tensor_vectorized_dim(self, name: str, profile_index: int = 0) -> int:
        return -1

    # ---- By binding index: TensorRT 7 and 8 ----

    def get_binding_index(self, name: str) -> int:
        index = self._bindings.index_of(name)
        if index >= 0:
            self._bindings.at(index)
        return index

    @on_error(None)
    def get_binding_name(self, index: int) -> str | None:
        return self._bindings.name_in(self._bindings.at(index), index // self.num_io_tensors)

    @on_error(None)
    def get_binding_shape(self, binding: int | str) -> Dims | None:
        return self._shape(self._bindings.at(binding))

    @on_error(None)
    def get_binding_dtype(self, binding: int | str) -> DataType | None:
        return presented_type(self._bindings.at(binding, for_type=True).port.dtype, narrow=True)

    @on_error(False)
    def binding_is_input(self, binding: int | str) -> bool:
        return self._bindings.at(binding).is_input

    @on_error(False)
    def is_shape_binding(self, binding: int | str) -> bool:
        return bool(self._bindings.at(binding).values)

    def is_execution_binding(self, binding: int | str) -> bool:
        return not self.is_shape_binding(binding)

    def get_binding_format(self, binding: int | str) -> TensorFormat:
        return TensorFormat.LINEAR

    @on_error(None)
    def get_profile_shape(self, profile_index: Any, binding: Any) -> list[Dims] | None:
        if isinstance(profile_index, str):  # the order of get_tensor_profile_shape, which some programs use here
            return self.get_tensor_profile_shape(profile_index, binding)
        found = self._bindings.at(binding)
        return self._range(found, found.ranges, profile_index)

    @on_error(None)
    def get_profile_shape_input(self, profile_index: int, binding: int | str) -> list[Dims] | None:
        found = self._bindings.at(binding)
        return self._range(found, found.values, profile_index)

    def __len__(self) -> int:
        return self.num_bindings

    def __iter__(self) -> Iterator[str]:
        for profile in range(self.num_optimization_profiles):
            yield from (self._bindings.name_in(binding, profile) for binding in self._bindings.all)

    def __getitem__(self, key: int | str) -> int | str:
        return self._bindings.index_of(key) if isinstance(key, str) else list(self)[key]


class Runtime(Reporter):
    num_DLA_cores = 0

    @on_error(None)
    def deserialize_cuda_engine(self, serialized_engine: Any, plugin_factory: None = None) -> ICudaEngine | None:
        if serialized_engine is None:
            raise Error("there is no engine to deserialize", "The build gave None; its reason is earlier in the log.")
        return ICudaEngine(load(serialized_engine, log=self._library_log()), self.logger)
