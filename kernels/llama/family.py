"""Whole models at full depth, timed by the calls that their users make."""

from . import losses, whole_models

EXPERIMENTS = [*whole_models.EXPERIMENTS, losses.EXPERIMENT]
