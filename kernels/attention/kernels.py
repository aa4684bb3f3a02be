"""Our attention kernels: `auto` for every problem, the forward ladder, and a deterministic backward pass."""

from dataclasses import replace
from functools import partial

from rooftile.spec import Case, Hardware, Kernel, Plan, Unsupported
from rooftile.spec.variants import planned_kernel

from . import rule
from .decode.problems import Decode
from .forward.problems import Forward
from .problems import BACKWARD, DETERMINISTIC, PROBLEMS

SERVES = ("attention_*",)

MMA_LAYOUTS = ("fragments/m16n8k16_f16",)
HOPPER_LAYOUTS = (*MMA_LAYOUTS, "fragments/wgmma_accumulator", "fragments/tma_swizzle_128")
LADDER_PROBLEMS = ("attention_fwd_bf16", "attention_fwd_bf16_causal")
LADDER_LENGTH = 4096


def _auto(problem: Forward) -> Kernel:
    plan = partial(rule.plan, rule.auto, problem)
    requires = MMA_LAYOUTS if isinstance(problem, Decode) else HOPPER_LAYOUTS
    variants = partial(rule.variants, rule.auto_variants, problem)
    return planned_kernel("auto", problem, plan, variants=variants, requires=requires, remake=_auto)


def _backward(name: str, problem: Forward) -> Kernel:
    step, of_step = rule.BACKWARD_STEPS[name]
    plan = partial(rule.plan, step, problem)
    variants = partial(rule.variants, of_step, problem)
    remake = partial(_backward, name)
    return planned_kernel(
        name, problem, plan, variants=variants, requires=HOPPER_LAYOUTS, remake=remake
    )


def _ladder_step(name: str, problem: Forward) -> Kernel:
    def plan(case: Case, hardware: Hardware) -> Plan | Unsupported:
        if case in problem.cold_cases("full") and case["keys"] != LADDER_LENGTH:
            return Unsupported(f"the ladder is timed only at {LADDER_LENGTH} keys")
        return rule.plan(rule.LADDER[name], problem, case, hardware)

    requires = MMA_LAYOUTS if name == "mma" else HOPPER_LAYOUTS
    remake = partial(_ladder_step, name) if name == "mma" else None
    return planned_kernel(name, problem, plan, requires=requires, sustained=False, remake=remake)


def _is_extra(kernel: Kernel) -> bool:
    assert isinstance(kernel.problem, Forward)
    return bool(kernel.problem.probed)


def _kernels() -> list[Kernel]:
    kernels = []
    for problem in PROBLEMS.values():
        kernels.append(_auto(problem))
        if problem.name in LADDER_PROBLEMS:
            kernels += [_ladder_step(name, problem) for name in rule.LADDER]
    for problem in BACKWARD.values():
        kernels.append(_backward("auto", problem))
        if problem.name in DETERMINISTIC:
            kernels.append(_backward("deterministic", problem))
    # The features have many variants, which a job compiles when it needs them. Listed, they would add
    # minutes to every build.
    return [replace(each, functions=()) if _is_extra(each) else each for each in kernels]


KERNELS = _kernels()
