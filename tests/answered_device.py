"""A `device` for tests of what is built on the operators. On the CPU, every kernel is its problem's answer."""

from contextlib import contextmanager
from functools import partial

import pytest
import torch
from torch_device import GPU, Answered, running_on

from rooftile.torch.replay import Replayed


def add_in_fp32(sums, a, b, out_dtype, *, beta=1, alpha=1, out):
    """PyTorch has this overload of `addmm` only on a GPU."""
    assert sums.dtype == out.dtype == out_dtype == torch.float32 and a.dtype == b.dtype
    return torch.addmm(sums, a.float(), b.float(), beta=beta, alpha=alpha, out=out)


@contextmanager
def answered_on_the_cpu(catalogue):
    with (
        running_on("cpu", partial(Answered, catalogue)),
        pytest.MonkeyPatch.context() as patch,
        torch.library._scoped_library("aten", "IMPL") as library,
    ):
        library.impl("addmm.dtype_out", add_in_fp32, "CPU")
        # A replay would outlive this, and take the emulator's place in another module's tests.
        patch.setattr(Replayed, "__call__", lambda self, xs, options: self._run(*xs, *options))
        yield


@pytest.fixture(scope="module", params=["cpu", GPU])
def device(request, catalogue):
    is_cpu = request.param == "cpu"
    with answered_on_the_cpu(catalogue) if is_cpu else running_on("cuda", None):
        yield request.param


@pytest.fixture
def normal(device):
    """Makes random leaves, which need a gradient."""
    torch.manual_seed(0)

    def make(*shape, dtype=torch.bfloat16, scale=1.0):
        return (scale * torch.randn(shape, device=device)).to(dtype).requires_grad_()

    return make
