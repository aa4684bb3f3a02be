"""Where a step's time goes, from PyTorch's profiler. No ratio rests on these times."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise, product

from rooftile.spec import Case, Lab, Observation, Unsupported, case_label

from . import models
from .contestants import MODELS, objection, step_of, variants_of
from .problems import DECODE, PREFILL

# By the names of their kernels. The first that matches counts.
PARTS = {
    "attention": r"^attention_|^(?!triton).*(flash|fmha|sdpa)",
    "products": r"gemm|gemv|nvjet|cutlass|cublas|splitKreduce|^triton_red.*_mm_",
    "rest": "",
}
# For the host to queue the whole step while the GPU waits, so that it leaves no gaps.
STALL_CLOCKS = 60_000_000


def _parts(step: models.Step, case: Case) -> Observation:
    import torch

    shape = case["batch"], case.get("tokens", 1)
    tokens = torch.randint(models.VOCABULARY, shape, device=models.DEVICE)
    step(tokens)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        torch.cuda._sleep(STALL_CLOCKS)
        step(tokens)
        torch.cuda.synchronize()
    events = (each for each in profile.events() if each.device_type.name == "CUDA")
    ends = sorted((each.time_range.end / 1e6, each.name) for each in events)
    seconds = Counter[str]()
    # A dependent launch starts early and waits, so each kernel gets the time since the last one ended.
    for (before, _), (end, name) in pairwise(ends):
        seconds[next(part for part in PARTS if re.search(PARTS[part], name))] += end - before
    return {"launches": max(0, len(ends) - 1), **{part: seconds[part] for part in PARTS}}


def _rows() -> Iterator[Observation]:
    steps = [
        (problem, case) for problem in (PREFILL, DECODE) for case in problem.cold_cases("full")
    ]
    for (problem, case), name in product(steps, MODELS):
        who = {"problem": problem.name, "case": case_label(case), "model": name}
        for variant in variants_of(name, case):
            parts = _parts(step_of(name, variant, case_label(case)), case)
            yield {**who, "variant": variant, **parts}


def breakdown(lab: Lab) -> Iterator[Observation] | Unsupported:
    if lab.preset == "quick":
        return Unsupported("it runs only in the full preset")
    return objection(lab.hardware) or _rows()
