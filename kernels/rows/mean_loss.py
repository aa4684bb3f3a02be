"""The mean of a cross entropy's losses, in one launch where PyTorch's operators would take five."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rooftile import accuracy
from rooftile.formats import ArrayModule
from rooftile.spec import (
    Answer,
    Case,
    Function,
    Hardware,
    Launch,
    Plan,
    Pointer,
    Problem,
    Scalar,
    Struct,
    Tensor,
    Unsupported,
)
from rooftile.spec.problem import Shape
from rooftile.spec.variants import variant

SOURCE = Path(__file__).with_name("mean_loss.cu")
THREADS = 1024
MOST_ROWS = 2**31 - 1
IGNORE_INDEX = -100


@dataclass(frozen=True)
class MeanLoss(Problem):
    """`out` is the mean of `loss` over the rows whose `target` is not ignored, and `count` is their number."""

    @property
    def scalars(self) -> Sequence[str]:
        return ("ignore_index",)

    def check_scalars(self, scalars: Mapping[str, float]) -> None:
        if scalars["ignore_index"] % 1:
            raise ValueError(f"{self.name}: ignore_index must be a whole number")

    def tensors(self, case: Case) -> Mapping[str, Tensor]:
        return {
            "loss": Tensor("f32", (case["rows"],), case.get("loss_offset", 0)),
            "target": Tensor("s64", (case["rows"],), case.get("target_offset", 0)),
            "out": Tensor(self.dtype, (1,), access="write"),
            "count": Tensor("f32", (1,), access="write"),
        }

    def fit(self, arrays: Mapping[str, Tensor]) -> tuple[Case, Mapping[str, Shape]]:
        case = {"rows": math.prod(arrays["loss"].shape)}
        for name in ("loss", "target"):
            if arrays[name].offset:
                case[f"{name}_offset"] = arrays[name].offset
        return case, {"out": (), "count": ()}

    def ops(self, case: Case) -> int:
        return case["rows"]

    def datasets(self, case: Case) -> Sequence[str]:
        return ("random", "all_ignored")

    def inputs(self, xp: ArrayModule, rng: Any, case: Case, dataset: str) -> Mapping[str, Any]:
        """The ignored rows hold NaN, which must not matter."""
        loss = 10 * rng.random(case["rows"], dtype=np.float32)
        target = xp.arange(case["rows"], dtype=np.int64)
        ignored = slice(None) if dataset == "all_ignored" else slice(1, None, 3)
        loss[ignored] = np.nan
        target[ignored] = IGNORE_INDEX
        return {"loss": loss, "target": target, "ignore_index": IGNORE_INDEX}

    def answer(
        self, xp: ArrayModule, inputs: Mapping[str, Any], case: Case, dataset: str
    ) -> Mapping[str, Answer]:
        is_counted = inputs["target"] != inputs["ignore_index"]
        # CuPy's sum comes compiled only if it converts nothing.
        count = is_counted.astype(np.float64).sum(keepdims=True)
        total = xp.where(is_counted, inputs["loss"], 0).astype(np.float64).sum(keepdims=True)
        roundings = accuracy.chain_roundings(case["rows"])
        with np.errstate(all="ignore"):
            mean = accuracy.rounded(xp, total / count, self.dtype, roundings)
        return {"out": mean, "count": Answer(count.astype(np.float32))}

    def probe_cases(self, preset: str) -> Sequence[Case]:
        return [{"rows": 1}, {"rows": 33, "target_offset": 1}, {"rows": 5003}]

    def cold_cases(self, preset: str) -> Sequence[Case]:
        return ()

    def variants(self, target: str) -> list[Function]:
        return [
            variant("mean_loss", SOURCE, "SHFL.BFLY", DTYPE=self.dtype.upper(), THREADS=THREADS)
        ]

    def plan(self, case: Case, hardware: Hardware) -> Plan | Unsupported:
        if case["rows"] > MOST_ROWS:
            return Unsupported(f"there may be at most {MOST_ROWS:,} rows")
        (function,) = self.variants(hardware.target)
        params = Struct(
            loss=Pointer("loss"),
            target=Pointer("target"),
            out=Pointer("out"),
            count=Pointer("count"),
            ignore_index=Scalar("s64", "ignore_index"),
            rows=case["rows"],
        )
        return Plan((Launch(function, (1,), (THREADS,), (params,)),))


MEAN_LOSSES = [MeanLoss(f"mean_loss_{dtype}", dtype, "scalar") for dtype in ("bf16", "f16", "f32")]
