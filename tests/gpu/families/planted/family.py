"""Copies that are slow for a reason that `rooftile profile` should name."""

from pathlib import Path

import rooftile
from rooftile import spec

SOURCE = spec.Cuda(Path(__file__).with_name("copies.cu"))


def kernel(name):
    function = spec.Function(name, SOURCE, dict.fromkeys(spec.TARGETS, "EXIT"))

    def plan(case, hardware):
        words = case["bytes"] // 4
        blocks = 8 if name == "too_few_blocks" else spec.ceil_div(words, 1024)
        arguments = (spec.Pointer("x"), spec.Pointer("out"), spec.Value("s64", words))
        return spec.Plan((spec.Launch(function, (blocks,), (1024,), arguments),))

    return spec.Kernel(name, rooftile.problem("copy"), (function,), plan)


KERNELS = [*map(kernel, ("uncoalesced", "bank_conflicts", "too_few_blocks"))]
