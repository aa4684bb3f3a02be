"""Descriptions of an operator's tensors. They can be made without PyTorch, which only `make` needs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor
    from torch import dtype as DType

Shape = tuple[int, ...]
IGNORE_INDEX = -100


class Operand(ABC):
    @abstractmethod
    def make(self, torch: ModuleType, dtype: DType) -> Tensor:
        """On PyTorch's default device, from its default generator. `dtype` is the case's."""


@dataclass(frozen=True)
class Normal(Operand):
    """Normal values, stored in `shape`. The operator gets their `view`.

    The backward pass computes its gradient if it `is_learnt`.
    """

    shape: Shape
    scale: float = 1.0
    view: Callable[[Tensor], Tensor] = lambda tensor: tensor
    is_learnt: bool = True

    def make(self, torch: ModuleType, dtype: DType) -> Tensor:
        return self.view(torch.empty(self.shape, dtype=dtype).normal_(0, self.scale))


@dataclass(frozen=True)
class Labels(Operand):
    """Every seventh is ignored."""

    shape: Shape
    classes: int

    def make(self, torch: ModuleType, dtype: DType) -> Tensor:
        labels = torch.randint(self.classes, self.shape)
        labels.view(-1)[6::7] = IGNORE_INDEX
        return labels


@dataclass(frozen=True)
class KeyPadding(Operand):
    """A boolean mask for a batch whose sequences have from half of the keys to all of them."""

    batch: int
    keys: int

    def make(self, torch: ModuleType, dtype: DType) -> Tensor:
        lengths = torch.randint(self.keys // 2, self.keys + 1, (self.batch, 1, 1, 1))
        return torch.arange(self.keys) < lengths


@dataclass(frozen=True)
class GroupEnds(Operand):
    """The rows go to the groups at random, and some groups are several times as popular as others."""

    groups: int
    rows: int

    def make(self, torch: ModuleType, dtype: DType) -> Tensor:
        popularity = (0.5 * torch.randn(self.groups)).exp()
        chosen = torch.multinomial(popularity, self.rows, replacement=True)
        return torch.bincount(chosen, minlength=self.groups).cumsum(0).int()


def transposed(tensor: Tensor) -> Tensor:
    return tensor.mT


def first_columns(count: int) -> Callable[[Tensor], Tensor]:
    """The view of one part of a fused projection."""
    return lambda tensor: tensor[..., :count]
