"""Calls our operators on drawn cases at their full sizes, with every check and plan and no arithmetic.

Run by hand, it tries many seeds: `python tests/coverage_plans.py 50`.
"""

import sys
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from conftest import ROOT
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch_device import Answered, running_on

import rooftile.torch
from rooftile.build.modules import source_key
from rooftile.build.variants import whole_set
from rooftile.catalogue.families import Catalogue
from rooftile.torch import operators
from rooftile.torch.replay import Replayed

CATALOGUE = Catalogue([ROOT / "kernels"])

from rooftile_kernels.coverage import contest, family  # noqa: E402


class LayoutsOnly(TorchDispatchMode):
    """A new tensor has its real layout and an address, and its memory is never touched."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        options = options or {}
        if function.is_view:
            return function(*arguments, **options)
        if function._schema.is_mutable:
            return options.get("out", arguments[0])
        if function is torch.ops.aten._grouped_mm.default:
            left, right, ends = arguments[:3]
            return left.new_empty((len(ends), len(left), right.shape[1]))
        if function is torch.ops.aten.bincount.default:
            return arguments[0].new_empty(arguments[2])
        arguments, options = tree_map_only(torch.Tensor, _on_meta, (arguments, options))
        if "device" in options:
            options["device"] = "meta"
        return tree_map_only(torch.Tensor, _on_cpu, function(*arguments, **options))


def _on_meta(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _on_cpu(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")


class Planned(Answered):
    """It notes the functions of each plan, and launches none."""

    def __init__(self, noted, *arguments):
        super().__init__(CATALOGUE, *arguments)
        device = self._code.device

        def runtime(functions, _ordinal):
            noted.extend(functions)
            return Mock()

        self._code = SimpleNamespace(device=device, runtime=runtime)

    def _launch(self, *arguments):
        pass


@contextmanager
def planning():
    """Gives the list of the functions that are planned meanwhile."""
    noted = []
    with running_on("cpu", partial(Planned, noted)), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Replayed, "__call__", lambda self, xs, options: self._run(*xs, *options))
        patch.setattr(operators, "is_traced", lambda: False)
        patch.setattr(contest, "DEVICE", "cpu")
        with LayoutsOnly():
            yield noted


def faults(operator, seeds):
    """The cases that raise, and the planned functions that the experiment would not compile ahead."""
    found = []
    ours = getattr(rooftile.torch, operator.name)
    with planning() as planned:
        for case in (case for seed in seeds for case in operator.cases(seed)):
            arguments = contest.arguments_of(operator, case)
            try:
                result = ours(**arguments)
                if case.is_backward:
                    contest.Call(ours, arguments, torch.empty_like(result))
            except Exception as error:
                found.append(f"{case}: {error!r}")
    assert planned
    ahead = whole_set(family.kernel_set(operator).kernels, "sm_90a")
    compiled = {source_key(function.source) for function in ahead}
    late = [each for each in planned if source_key(each.source) not in compiled]
    return found + [f"{each.symbol} {each.source.defines} is not compiled ahead" for each in late]


if __name__ == "__main__":
    for each in family.OPERATORS:
        print(each.name, *faults(each, range(int(sys.argv[1]))) or ["passes"], sep="\n  ")
