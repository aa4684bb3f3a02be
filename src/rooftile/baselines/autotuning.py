"""Lets the autotuners of Inductor and Triton run in several workers that share a GPU."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch
from zlib import crc32

from filelock import FileLock


def _lock(name: str) -> FileLock:
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    return FileLock(Path(cache_dir()) / f"rooftile_{name}.lock")


def _in_turns(bench: Callable[..., object]) -> Callable[..., object]:
    """Several workers compile at once, and an autotuner must have the GPU alone while it times a candidate."""
    lock = _lock("autotuning")

    def bench_alone(
        candidate: Callable[[], object], *arguments: object, **options: object
    ) -> object:
        # Its first call may compile, which the workers can do side by side.
        candidate()
        with lock:
            return bench(candidate, *arguments, **options)

    return bench_alone


@contextmanager
def autotuning_in_turns() -> Iterator[None]:
    """For Inductor."""
    from torch._inductor import config
    from torch._inductor.runtime.benchmarking import benchmarker

    # It would print every candidate's time, and a traceback for each that does not fit the GPU.
    logging.getLogger("torch._inductor.select_algorithm").setLevel(logging.CRITICAL)
    with (
        config.patch(autotune_num_choices_displayed=0, max_autotune_report_choices_stats=False),
        patch.object(benchmarker, "benchmark_gpu", _in_turns(benchmarker.benchmark_gpu)),
    ):
        yield


def _once_for_all(tune: Callable[..., object]) -> Callable[..., object]:
    """Triton stores its choice on disk. Workers that need the same one wait for it, and time nothing again."""

    def tune_or_wait(autotuner: Any, key: object, *arguments: object) -> object:
        kernel = autotuner.base_fn.__name__
        checksum = crc32(repr(key).encode())
        with _lock(f"{kernel}_{checksum}"):
            return tune(autotuner, key, *arguments)

    return tune_or_wait


@contextmanager
def triton_autotuning_in_turns() -> Iterator[None]:
    """For a library whose kernels use Triton's own autotuner."""
    from triton import testing
    from triton.runtime import Autotuner

    with (
        patch.object(testing, "do_bench", _in_turns(testing.do_bench)),
        patch.object(Autotuner, "check_disk_cache", _once_for_all(Autotuner.check_disk_cache)),
    ):
        yield
