"""The experiment that holds our training loss to Inductor's. learning.py trains, and imports PyTorch."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from rooftile.runtime.operator_sets import typical_calls
from rooftile.spec import Experiment, InvalidResult, Lab, Observation, WrongResult

from .whole_models import TRAINING_SETS, run_if_supported

LEARNER = "Llama 3.2 1B"
# Our loss may be this far from the stock model's, as a share of it, in the mean of any run of so many steps.
MOST_LOSS_GAP = 0.02
AVERAGED_STEPS = 10
# Of the final loss. Two models that learn only how common each token is would agree with wrong layers too.
MOST_SHARE_OF_PLATEAU = 0.75
# From one such mean to the next. A spike magnifies any difference in rounding.
MOST_RISE = 1.01


def _task(model: str, has_adapters: bool) -> Iterator[Any]:
    from .learning import learning

    return learning(model, has_adapters)


def _check_losses(trained: str, rows: Sequence[Observation]) -> None:
    ours, stock = (
        np.array([row[name] for row in rows], float).reshape(-1, AVERAGED_STEPS).mean(axis=1)
        for name in ("loss", "stock_loss")
    )
    if not stock[-1] <= MOST_SHARE_OF_PLATEAU * np.float64(rows[-1]["plateau"]):
        raise InvalidResult(
            f"with {trained} trained, the stock model learnt little but how common each token is"
        )
    gap = np.abs(ours / stock - 1).max()
    if gap <= MOST_LOSS_GAP:
        return
    if (stock[1:] > MOST_RISE * stock[:-1]).any():
        raise InvalidResult(f"with {trained} trained, the stock model's loss has a spike")
    raise WrongResult(f"with {trained} trained, our loss is up to {gap:.1%} from the stock model's")


def _loss_rows(lab: Lab) -> Iterator[Observation]:
    kinds = {"all weights": False, "LoRA adapters": True}
    tasks = [partial(_task, LEARNER, has_adapters) for has_adapters in kinds.values()]
    curves = dict(zip(kinds, lab.in_turns(tasks), strict=True))
    for trained, rows in curves.items():
        yield from ({"model": LEARNER, "trained": trained, **row} for row in rows)
    for trained, rows in curves.items():
        _check_losses(trained, rows)


EXPERIMENT = Experiment(
    "learning",
    "losses",
    (),
    partial(run_if_supported, _loss_rows),
    timed=True,
    contestants=typical_calls(TRAINING_SETS),
)
