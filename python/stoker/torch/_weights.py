"""Notices when weights change, at next to no cost to a call in which they have not.

A tensor's version would miss `weight.data += delta`, which is how a LoRA is merged. So each weight's storage is marked
as copy-on-write, with no second owner: PyTorch then copies nothing, but clears the mark before any write through any
alias. Some reads clear it too, so a checksum has the last word.
"""

import collections
import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .._arrays import all_dtypes

_is_marked, _storage_of = torch._C._is_cow_tensor, torch._C._storage_address
_SAMPLED = 64
_WORDS_AT_ONCE = 1 << 20


class _Marks:
    """Several graphs may read one weight, and each must learn of a write after which another has marked it again."""

    total = 0
    by_storage: collections.Counter[int] = collections.Counter()

    @classmethod
    def renew(cls, weight: torch.Tensor) -> bool:
        """False for memory that PyTorch does not own, such as a mapped file or a NumPy array."""
        if _is_marked(weight):
            return True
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


def _checksum(tensor: torch.Tensor) -> list[int]:
    """Sums of its words with random multipliers, so that it is taken where the tensor lies."""
    if not tensor.numel():
        return []
    flat = tensor.detach().contiguous().view(-1).as_strided((tensor.numel(),), (1,))
    words = flat.view(torch.int32 if flat.element_size() > 4 else _word_type(flat))
    multipliers = _multipliers(tensor.device)
    return list(torch.stack([(part * multipliers[: len(part)]).sum() for part in words.split(_WORDS_AT_ONCE)]).tolist())


def _identify_storages(weights: Sequence[torch.Tensor]) -> list[int]:
    """A storage keeps its Python object, which is quicker to get than its address."""
    return list(map(id, map(torch.Tensor.untyped_storage, weights)))


def _place(weight: torch.Tensor) -> tuple[int, tuple[int, ...]]:
    return weight.storage_offset(), weight.stride()


def _is_lent_to_numpy(weight: torch.Tensor) -> bool:
    """An array writes without clearing a mark. Making one fixes the storage's size."""
    return bool(weight.is_cpu and not weight.untyped_storage().resizable())


def _glimpse(weight: torch.Tensor) -> tuple[int, list[int]]:
    """For a weight that a mark does not cover: its version, and some of its elements."""
    sample = weight.detach().reshape(-1)[:: weight.numel() // _SAMPLED | 1]
    return 0 if weight.is_inference() else weight._version, sample.view(_word_type(weight)).tolist()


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
        self._marked = list(map(_Marks.renew, weights))
        self._glimpses = {i: _glimpse(x) for i, x in enumerate(weights) if not self._marked[i] or _is_lent_to_numpy(x)}
        self._stamps = list(map(_Marks.stamp, weights))
        self._marks_seen = _Marks.total

    def has_lost_a_weight(self) -> bool:
        return any(reference() is None for reference in self._references)

    def _is_suspect(self, index: int, weight: torch.Tensor) -> bool:
        if _Marks.stamp(weight) != self._stamps[index] or self._places.get(index) not in (None, _place(weight)):
            return True
        if self._marked[index] and not _is_marked(weight):
            return True
        return index in self._glimpses and _glimpse(weight) != self._glimpses[index]

    def starts_with_same(self, weights: Sequence[torch.Tensor]) -> bool:
        """Enough to tell one module from another."""
        return not weights or self._references[0]() is weights[0]

    def is_untouched(self, weights: Sequence[torch.Tensor]) -> bool:
        """The quick test, which may say no for weights that have not changed."""
        return (
            self._marks_seen == _Marks.total
            and not self._glimpses
            and all(map(_is_marked, weights))
            and _identify_storages(weights) == self._storages
            and all(_place(weights[i]) == place for i, place in self._places.items())
        )

    def take_changes(self, weights: Sequence[torch.Tensor]) -> list[int]:
        """The places of those that have changed since the last call."""
        if self.is_untouched(weights):
            return []
        suspects = {i: _checksum(weight) for i, weight in enumerate(weights) if self._is_suspect(i, weight)}
        changed = [i for i, checksum in suspects.items() if checksum != self._checksums[i]]
        for index in changed:
            self._checksums[index] = suspects[index]
        self._marks_seen = _Marks.total
        if suspects:
            self._look(weights)
        return changed
