"""An engine's inputs and outputs, as both families of calls see them.

TensorRT 7 and 8 address tensors by binding index and narrow INT64 to INT32. TensorRT 10 addresses them by name and
keeps INT64. `execute_v2` belongs to both, so the size of a program's buffers has to be told from what it asked.
"""

import enum
import json
import operator
from dataclasses import dataclass

from .._arrays import TYPE_OF_DTYPE
from .._engine import Engine
from .._errors import Error, ErrorCode
from .._port import Port
from ._types import Dims, dims_of

NOTES_KEY = "stoker.tensorrt"  # in an engine's metadata: what the program told the builder beyond Stoker's options


class Family(enum.Enum):
    INDEX = enum.auto()
    NAME = enum.auto()


@dataclass(eq=False)
class Binding:
    name: str
    port: Port
    type: int
    is_input: bool
    shape: Dims  # with the sizes that the profiles fix
    ranges: list[list[Dims]]  # of an input: [min, opt, max] for each profile
    values: list[list[Dims]]  # the same for the contents of a shape input, which lies in host memory


class Bindings:
    def __init__(self, engine: Engine) -> None:
        self.notes = json.loads(engine.metadata.get(NOTES_KEY, "{}"))
        self.profile_count = len(self.notes.get("profiles", ())) or 1
        self.inputs = [self._bind(engine, port, True) for port in engine.inputs]
        self.outputs = [self._bind(engine, port, False) for port in engine.outputs]
        self.all = self.inputs + self.outputs
        self._by_name = {binding.name: binding for binding in reversed(self.all)}
        self._last_query: Family | None = None
        self._type_queries: dict[Family, None] = {}  # the latest comes last

    def _bind(self, engine: Engine, port: Port, is_input: bool) -> Binding:
        if port.sequence or port.dtype is None:
            remedy = "Use stoker.build and engine.run, which take lists."
            raise Error(f"{port.name!r} is not a tensor, as TensorRT's calls need", remedy, ErrorCode.UNSUPPORTED)
        name = self.notes.get("names", {}).get(port.name, port.name)
        binding = Binding(name, port, TYPE_OF_DTYPE[port.dtype], is_input, dims_of(port), [], [])
        if not is_input:
            return binding
        binding.values = [list(map(Dims, p[name])) for p in self.notes.get("shape_inputs", ()) if name in p]
        given = [profile.get(name) for profile in self.notes.get("profiles", ())]
        if not given and -1 in binding.shape:
            hint = engine.inspect()["options"]["shapes"].get(port.name)
            given = [hint and [hint["min"], hint["opt"], hint["max"]]]
        assumed = [[1 if size < 0 else size for size in binding.shape]] * 3
        binding.ranges = [list(map(Dims, shapes or assumed)) for shapes in given or [None] * self.profile_count]
        if given and all(given):
            columns = zip(*(shape for shapes in binding.ranges for shape in shapes), strict=True)
            binding.shape = Dims(sizes[0] if len(set(sizes)) == 1 else -1 for sizes in columns)
        return binding

    def index_of(self, name: str) -> int:
        """-1 for an unknown name. Profile k has the k-th block of indices, with names such as "x [profile 1]"."""
        for profile in range(self.profile_count):
            for position, binding in enumerate(self.all):
                if name == self.name_in(binding, profile):
                    return profile * len(self.all) + position
        return -1

    @staticmethod
    def name_in(binding: Binding, profile: int) -> str:
        return f"{binding.name} [profile {profile}]" if profile else binding.name

    def at(self, binding: int | str, for_type: bool = False) -> Binding:
        """Serves the binding-index calls, which also take a name."""
        self._note(Family.INDEX, for_type)
        index = self.index_of(binding) if isinstance(binding, str) else operator.index(binding)
        if not 0 <= index < len(self.all) * self.profile_count:
            raise self._unknown(binding)
        return self.all[index % len(self.all)]

    def named(self, name: str, for_type: bool = False) -> Binding:
        """Serves the tensor-name calls."""
        self._note(Family.NAME, for_type)
        if name not in self._by_name:
            raise self._unknown(name)
        return self._by_name[name]

    def _unknown(self, key: int | str) -> Error:
        known = ", ".join(f"{index}: {binding.name!r}" for index, binding in enumerate(self.all))
        return Error(f"the engine has no tensor {key!r}; it has {known}", "Use one of those.")

    def _note(self, family: Family, for_type: bool) -> None:
        self._last_query = family
        if for_type:
            self._type_queries.pop(family, None)
            self._type_queries[family] = None

    def last_queried(self) -> Family:
        """A question about a type sized the buffers, so it outweighs later questions about anything else."""
        return next(reversed(self._type_queries), self._last_query) or Family.NAME

    def family_of_old_calls(self) -> Family:
        """A program for TensorRT 8.5 may ask for types only by name, and still pass a list of bindings."""
        return Family.NAME if list(self._type_queries) == [Family.NAME] else Family.INDEX
