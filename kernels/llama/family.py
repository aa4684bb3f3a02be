"""Transformers' Llama on our kernels, against the same model as it comes and compiled."""

from rooftile.spec import Experiment

from . import losses, whole_models
from .breakdown import breakdown
from .contestants import MODELS, contestant
from .problems import DECODE, PREFILL

KERNELS = [contestant(name, problem) for problem in (PREFILL, DECODE) for name in MODELS]
EXPERIMENTS = [
    Experiment("breakdown", "llama_time", (), breakdown, timed=True),
    *whole_models.EXPERIMENTS,
    losses.EXPERIMENT,
]
