"""Notices when weights change, at next to no cost to a call in which they have not.

A tensor's version would miss `weight.data += delta`, which is how a LoRA is merged. So each weight's storage is marked
as copy-on-write, with no second owner: PyTorch then copies nothing, but clears the mark before any write through any
alias. Some reads clear it too, so a checksum has the last word.

A mark cannot guard memory that others may write: a mapped file, shared memory, a NumPy array. Such a weight is exposed,
and its checksum is taken at every call, unless the system knows that it is still what its file holds.
"""

import collections
import ctypes
import functools
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch

from .._arrays import all_dtypes
from .._native import checksum
from ._mappings import MappedRanges

_is_marked, _storage_of = torch._C._is_cow_tensor, torch._C._storage_address
_WORDS_AT_ONCE = 1 << 20


def _may_be_lent(weight: torch.Tensor) -> bool:
    """Making an array fixes a storage's size, as torch.load does too, and the array then holds the storage."""
    storage = weight.untyped_storage()
    holders = torch._C._storage_Use_Count(storage._cdata)  # of which the weight and `storage` are two
    return bool(weight.is_cpu and not storage.resizable() and holders > 2)


class _Marks:
    """Several graphs may read one weight, and each must learn of a write after which another has marked it again."""

    total = 0
    by_storage: collections.Counter[int] = collections.Counter()

    @classmethod
    def renew(cls, weight: torch.Tensor) -> bool:
        """False if the weight is exposed."""
        if _is_marked(weight):
            return True
        if _may_be_lent(weight):
            return False
        try:
            torch._lazy_clone(weight.detach())
        except RuntimeError:
            return False
        cls.by_storage[_storage_of(weight)] += 1
        cls.total += 1
        return True

    @classmethod
    def stamp(cls, weight: torch.Tensor) -> tuple[int, int]:
        return _storage_of(weight), cls.by_storage[_storage_of(weight)]


def to_numpy(tensor: torch.Tensor) -> np.ndarray[Any, Any]:
    """A copy, also of the types that NumPy itself lacks."""
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu")
    flat.view(tensor.shape).copy_(tensor.detach())
    array: np.ndarray[Any, Any] = flat.view(torch.uint8).numpy()
    return array.view(all_dtypes()[str(tensor.dtype).removeprefix("torch.")]).reshape(tuple(tensor.shape))


@functools.cache
def _multipliers(device: torch.device) -> torch.Tensor:
    return torch.from_numpy(np.random.default_rng(0).integers(1 << 63, size=_WORDS_AT_ONCE) | 1).to(device)


def _word_type(tensor: torch.Tensor) -> torch.dtype:
    return {1: torch.int8, 2: torch.int16, 4: torch.int32}.get(tensor.element_size(), torch.int64)


def _addresses(tensor: torch.Tensor) -> range:
    """From its first byte to its last. `data_ptr` would clear its mark."""
    if not tensor.numel():
        return range(0)
    start = torch._C._data_address(tensor) + tensor.storage_offset() * tensor.element_size()
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return range(start, start + (last + 1) * tensor.element_size())


def _checksum(tensor: torch.Tensor) -> Hashable:
    """It is taken where the tensor lies: on a GPU, as sums of its words with random multipliers."""
    if not tensor.numel():
        return None
    if tensor.is_cpu:
        addresses = _addresses(tensor)
        return checksum((ctypes.c_char * len(addresses)).from_address(addresses.start)), tensor.stride()
    flat = tensor.detach().contiguous().view(-1).as_strided((tensor.numel(),), (1,))
    words = flat.view(torch.int32 if flat.element_size() > 4 else _word_type(flat))
    multipliers = _multipliers(tensor.device)
    return tuple(
        torch.stack([(part * multipliers[: len(part)]).sum() for part in words.split(_WORDS_AT_ONCE)]).tolist()
    )


def _identify_storages(weights: Sequence[torch.Tensor]) -> list[int]:
    """A storage keeps its Python object, which is quicker to get than its address."""
    return list(map(id, map(torch.Tensor.untyped_storage, weights)))


def _place(weight: torch.Tensor) -> tuple[int, tuple[int, ...]]:
    return weight.storage_offset(), weight.stride()


def _whereabouts(weight: torch.Tensor) -> Hashable:
    """Addresses alone would not do, since the next file may be mapped where the last one was."""
    return weakref.ref(weight.untyped_storage()), torch._C._data_address(weight)


class WeightWatch:
    """Of the weights as they are now. Its methods take the same tensors, or their successors."""

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        self._checksums = [_checksum(weight) for weight in weights]
        self._look(weights)

    def _look(self, weights: Sequence[torch.Tensor]) -> None:
        self._references = [weakref.ref(weight) for weight in weights]
        self._storages = _identify_storages(weights)
        # With `weight.data = bank[i]`, one that shares its storage can move within it.
        self._places = {i: _place(x) for i, x in enumerate(weights) if x.untyped_storage().nbytes() > x.nbytes}
        self._exposed = {i: _whereabouts(x) for i, x in enumerate(weights) if not _Marks.renew(x)}
        self._lent = {i for i in self._exposed if _may_be_lent(weights[i])}
        self._mapped = MappedRanges({i: _addresses(weights[i]) for i in self._exposed if weights[i].is_cpu})
        self._file_stamps = self._mapped.stamps()
        self._stamps = list(map(_Marks.stamp, weights))
        self._marks_seen = _Marks.total

    def has_lost_a_weight(self) -> bool:
        return any(reference() is None for reference in self._references)

    def _is_suspect(self, index: int, weight: torch.Tensor) -> bool:
        if _Marks.stamp(weight) != self._stamps[index] or self._places.get(index) not in (None, _place(weight)):
            return True
        if index not in self._exposed:
            return not _is_marked(weight)
        has_moved = _whereabouts(weight) != self._exposed[index]
        return has_moved or (index in self._lent and not _may_be_lent(weight))

    def _may_have_been_written(self) -> set[int]:
        """Of the exposed weights, since the last call."""
        before, self._file_stamps = self._file_stamps, self._mapped.stamps()
        return self._exposed.keys() - {index for index, _ in before.items() & self._file_stamps.items()}

    def starts_with_same(self, weights: Sequence[torch.Tensor]) -> bool:
        """Enough to tell one module from another."""
        return not weights or self._references[0]() is weights[0]

    def is_untouched(self, weights: Sequence[torch.Tensor]) -> bool:
        """The quick test, which may say no for weights that have not changed."""
        return (
            self._marks_seen == _Marks.total
            and not self._exposed
            and all(map(_is_marked, weights))
            and _identify_storages(weights) == self._storages
            and all(_place(weights[i]) == place for i, place in self._places.items())
        )

    def take_changes(self, weights: Sequence[torch.Tensor]) -> list[int]:
        """The places of those that have changed since the last call."""
        if self.is_untouched(weights):
            return []
        suspects = {i for i, weight in enumerate(weights) if self._is_suspect(i, weight)}
        found = {i: _checksum(weights[i]) for i in sorted(suspects | self._may_have_been_written())}
        changed = [i for i in found if found[i] != self._checksums[i]]
        for index in changed:
            self._checksums[index] = found[index]
        self._marks_seen = _Marks.total
        if suspects:
            self._look(weights)
        return changed
