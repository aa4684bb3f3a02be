"""Fixtures that run rooftile.torch on the emulator with CPU tensors, and on a GPU where there is one."""

import shutil
from functools import cache

import pytest
import torch
from emulator import device as emulator
from numpy_caller import NumpyCaller

from rooftile.formats import public_name
from rooftile.runtime import autograd
from rooftile.runtime.operator_sets import HOMES
from rooftile.runtime.signature import ALIGNMENT, Given
from rooftile.spec import Tensor
from rooftile.torch import replay

GPU = pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.xdist_group("gpu")])


class CpuCaller(NumpyCaller):
    note_use = staticmethod(autograd.note_use)

    def form(self, array):
        assert not array.is_neg()
        return array.data_ptr() % ALIGNMENT, array.dtype, tuple(array.shape), array.stride()

    def describe(self, name, form):
        skew, dtype, shape, strides = form
        is_contiguous = Tensor("u8", shape).laid_out_as(strides)
        return Given(skew, str(dtype).removeprefix("torch."), shape, is_contiguous, 0, strides)

    def address(self, array):
        return array.data_ptr()

    def empty(self, tensor):
        dtype = getattr(torch, public_name(tensor.dtype))
        array = torch.empty_strided(tensor.shape, tensor.element_strides, dtype=dtype)
        return array.fill_(torch.nan)


@pytest.fixture(scope="module", params=["cpu", GPU])
def device(request, catalogue):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "cpu":
            request.getfixturevalue("toolchain")
            emulated = emulator.Emulated()

            def kernel(name, problem):
                is_for_an_operator = replay._WATCHED.invocations is not None
                assert (name, problem) in HOMES or not is_for_an_operator
                return emulator.load(catalogue, name, problem, CpuCaller(), emulated)

            patch.setattr(replay, "kernel", cache(kernel))
        elif nvcc := shutil.which("nvcc"):
            patch.setenv("ROOFTILE_NVCC", nvcc)
        yield request.param


def samples_of(name, device, dtype):
    """PyTorch's own function of this name, and the arguments that its tests give it."""
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    info = next(each for each in op_db if each.name == name)
    samples = list(info.sample_inputs(device, dtype, requires_grad=True))
    assert len(samples) > 4
    return info.op, [((each.input, *each.args), each.kwargs) for each in samples]


def beside_float64(ours, theirs, *inputs, tolerance, least=0, **options):
    """Compares results and gradients. `tolerance` is a share of each one's largest element, or of `least`."""

    def widened(x):
        is_float = torch.is_tensor(x) and x.is_floating_point()
        return x.detach().double().requires_grad_(x.requires_grad) if is_float else x

    def gradients(result, leaves, grad):
        wanted = [x for x in leaves if torch.is_tensor(x) and x.requires_grad]
        return torch.autograd.grad(result, wanted, grad.to(result.dtype))

    wide_inputs = [widened(x) for x in inputs]
    wide_options = {name: widened(x) for name, x in options.items()}
    result = ours(*inputs, **options)
    reference = theirs(*wide_inputs, **wide_options)
    assert result.dtype == inputs[0].dtype
    results = [result]
    references = [reference]
    if reference.requires_grad:
        grad = torch.randn_like(result)
        results += gradients(result, inputs, grad)
        references += gradients(reference, wide_inputs, grad)
    for got, exact in zip(results, references, strict=True):
        size = max(least, exact.detach().nan_to_num().abs().max().item() if exact.numel() else 0)
        torch.testing.assert_close(
            got.double(), exact, rtol=0, atol=tolerance * size, equal_nan=True
        )
