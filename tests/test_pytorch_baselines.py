"""PyTorch's own operators are honest kernels that we did not write, so the check must pass them."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from filelock import FileLock, Timeout
from memory_bound_cases import CATALOGUE, FAMILIES
from standin import StandIn

from rooftile.baselines import autotuning
from rooftile.baselines.pytorch import prepare_compiler
from rooftile.catalogue.families import Entrant
from rooftile.measure.probe import CaseRunner
from rooftile.runtime.binding import Runtime

pytest.importorskip("torch")
# On a CPU, PyTorch keeps 16-bit statistics, and has no fused backward pass for RMSNorm.
BASELINES = {
    kernel.problem.name: kernel
    for name in FAMILIES
    for kernel in CATALOGUE.families[name].kernels
    if kernel.name == "pytorch"
    and kernel.problem.dtype == "f32"
    and "rmsnorm_backward" not in kernel.problem.name
}


class WithTensors(StandIn):
    def adopt(self, array):
        return array.numpy()


@pytest.mark.parametrize("name", BASELINES)
def test_pytorch_passes(name):
    kernel = BASELINES[name]
    (case,) = kernel.problem.probe_cases("quick")
    case = {**case, "rows": 101} if "rows" in case else case
    contest = CaseRunner(
        Runtime(WithTensors(), None), [Entrant("it", kernel)], case, 1, nullcontext
    )
    (row,) = contest.probe()["it"]
    assert row["status"] == "ok", row["reason"]


def test_a_worker_waits_only_for_one_that_tunes_the_same_kernel_and_key(monkeypatch, tmp_path):
    monkeypatch.setattr(autotuning, "_lock", lambda name: FileLock(tmp_path / name, timeout=0))
    tune = autotuning._once_for_all(lambda autotuner, key, meanwhile: meanwhile())
    kernel, other = (SimpleNamespace(base_fn=function) for function in (min, max))

    def while_tuning(second_kernel, key):
        return tune(kernel, (128, "bf16"), lambda: tune(second_kernel, key, lambda: "tuned"))

    assert while_tuning(kernel, (64, "bf16")) == "tuned"
    assert while_tuning(other, (128, "bf16")) == "tuned"
    with pytest.raises(Timeout):
        while_tuning(kernel, (128, "bf16"))


def test_a_worker_compiles_an_autotuners_candidates_in_its_own_process():
    from torch._dynamo import config as dynamo
    from torch._inductor import config as inductor
    from torch._inductor.async_compile import AsyncCompile

    limits = {"recompile_limit": 8, "accumulated_recompile_limit": 256}
    with inductor.patch(compile_threads=16), dynamo.patch(limits):
        prepare_compiler()
        assert inductor.compile_threads == 1
        assert not AsyncCompile.use_process_pool()
