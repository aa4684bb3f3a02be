"""The experiments that time whole models. contests.py has each one's calls, and imports PyTorch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from rooftile.baselines.limits import READ_KERNEL
from rooftile.runtime.operator_sets import LLAMA, typical_calls
from rooftile.spec import (
    Experiment,
    InvalidResult,
    Lab,
    Observation,
    Plan,
    Unsupported,
    WrongResult,
)

TABLE = "whole_models"
MOST_ERROR_OVER_STOCK = 1.5
# For each model, its stock copy, and a copy in FP32.
LEAST_MEMORY_BYTES = 70 << 30
# The main sets of kernels that each kind of call launches from.
DECODING_SETS = (*LLAMA, "gemv")
INFERENCE_SETS = (
    "linear",
    "swiglu_linear",
    "grouped_mm",
    "conv2d",
    "scaled_dot_product_attention",
    "rms_norm",
    "layer_norm",
)
TRAINING_SETS = (
    *INFERENCE_SETS,
    "matmul",
    "rotary_embedding",
    "attention's gradient",
    "rms_norm's gradient",
    "the loss with its gradient",
)
# An experiment's models fit in memory together, and compile side by side. The last has the most room.
Models = Sequence[tuple[Any, ...]]
GENERATE: Models = [(name, batch) for name in ("Llama 3.2 1B", "Qwen3 1.7B") for batch in (1, 8)]
DECODING: Models = [("Llama 3.2 1B",), ("Llama 3 8B",)]
INFERENCE: Models = [
    ("ResNet-50",),
    ("ViT-B/16",),
    ("BERT",),
    ("DiT-L/2",),
    ("OLMoE-1B-7B",),
    ("Llama 3 8B",),
]
TRAINING: Models = [("ResNet-50, training",), ("Llama 3.2 1B, training",)]


def _task(contest: str, *arguments: Any) -> Iterator[Any]:
    steps: Iterator[Any] = getattr(import_module(".contests", __package__), contest)(*arguments)
    return steps


def _read_seconds(lab: Lab, size_bytes: int) -> float:
    case = {"bytes": size_bytes}
    assert READ_KERNEL.plan
    plan = READ_KERNEL.plan(case, lab.hardware)
    assert isinstance(plan, Plan)
    tensors = READ_KERNEL.problem.tensors(case)
    operands = {name: lab.xp.ones(each.shape, "u4") for name, each in tensors.items()}
    (seconds,) = lab.time_cold([lab.bind(plan.launches[0], **operands)])
    return seconds


def _check(row: Observation) -> None:
    error, stock_error = (float(row[name] or 0) for name in ("error", "stock_error"))
    limit = MOST_ERROR_OVER_STOCK * stock_error
    # Both are written so that NaN fails. A result of zeros has an error of 1.
    if not limit < 1:
        raise InvalidResult(
            f"on {row['model']}, the stock model's error against FP32 is {stock_error:.3g}, so zeros would pass"
        )
    if not error <= limit:
        raise WrongResult(
            f"on {row['model']}, our error against FP32 is {error:.3g}, and the stock model's {stock_error:.3g}"
        )


def _ratios(row: Mapping[str, Any], rivals: Sequence[Mapping[str, Any]]) -> Observation:
    """Of our own row: its speed over its rival's, or over a plain read's."""
    if row["contestant"] != "ours":
        return {}
    if "read_seconds" in row:
        return {"of_read": row["read_seconds"] / row["seconds"]}
    (rival,) = (each for each in rivals if each["contestant"] != "ours")
    return {"rival": rival["contestant"], "speedup": rival["seconds"] / row["seconds"]}


def _rows(contest: str, models: Models, lab: Lab) -> Iterator[Observation]:
    """Our rows are checked after the last is given, so that a wrong result is stored with all the others."""
    tasks = [partial(_task, contest, *arguments) for arguments in models]
    results = list(lab.in_turns(tasks))
    ours = []
    for (model, *batch), rows in zip(models, results, strict=True):
        for row in rows:
            labels: Observation = {"model": model, "batch": batch[0] if batch else None}
            limit = {"read_seconds": _read_seconds(lab, row["bytes"])} if "bytes" in row else {}
            measured = {**labels, **row, **limit}
            yield {**measured, **_ratios(measured, rows)}
            if row["contestant"] == "ours":
                ours.append(measured)
    for row in ours:
        _check(row)


def run_if_supported(
    rows: Callable[[Lab], Iterator[Observation]], lab: Lab
) -> Iterator[Observation] | Unsupported:
    if lab.preset == "quick":
        return Unsupported("it runs only in the full preset")
    if lab.hardware.target != "sm_90a":
        return Unsupported(f"needs sm_90a, not {lab.hardware.target}")
    if not (find_spec("torch") and find_spec("transformers")):
        return Unsupported("needs PyTorch and Transformers; pip install torch transformers")
    import torch

    if not torch.cuda.is_available() or torch.cuda.mem_get_info()[1] < LEAST_MEMORY_BYTES:
        return Unsupported(
            f"needs PyTorch to see a GPU with {LEAST_MEMORY_BYTES >> 30} GiB of memory"
        )
    return rows(lab)


def _experiment(name: str, contest: str, models: Models, sets: Sequence[str]) -> Experiment:
    run: Callable[[Lab], Any] = partial(run_if_supported, partial(_rows, contest, models))
    functions = READ_KERNEL.functions if contest == "decoding" else ()
    return Experiment(
        name,
        TABLE,
        functions,
        run,
        labels={"call": name},
        timed=True,
        contestants=typical_calls(sets),
    )


EXPERIMENTS = [
    _experiment("generate", "generate", GENERATE, DECODING_SETS),
    _experiment("decoding", "decoding", DECODING, DECODING_SETS),
    _experiment("inference", "compiled", INFERENCE, INFERENCE_SETS),
    _experiment("training", "compiled", TRAINING, TRAINING_SETS),
]
