"""Fixtures that run rooftile.torch on the emulator with CPU tensors, and on a GPU where there is one."""

import shutil
from contextlib import contextmanager
from functools import cache, partial
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from emulator import device as emulator
from numpy_caller import NumpyCaller, view
from standin import HARDWARE

from rooftile.formats import encode, public_name
from rooftile.runtime import autograd
from rooftile.runtime.loaded import Loaded
from rooftile.runtime.lookup import find_kernel
from rooftile.runtime.operator_sets import HOMES
from rooftile.runtime.signature import ALIGNMENT, Given
from rooftile.settings.config import load_settings
from rooftile.spec import OUTPUT, Answer, Tensor
from rooftile.torch import replay
from rooftile.torch.attention_operators import ATTENTION, GRADIENTS
from rooftile.torch.decoding import DECODING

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


class Answered(Loaded):
    """Checks and plans a call as the kernel would, and then writes its problem's float64 answer."""

    def __init__(self, catalogue, name, problem, *fields):
        entrant = find_kernel(catalogue.folders, name, problem, dict(fields))
        caller = CpuCaller()
        super().__init__(entrant, load_settings(), lambda arrays: caller)
        description = SimpleNamespace(hardware=HARDWARE)
        device = SimpleNamespace(description=description, make_current=lambda: None)
        self._code = SimpleNamespace(device=lambda _: device, runtime=lambda *_: Mock())

    def _launch(self, prepared, _caller, _ordinal, scalars, _text, addresses, _workspace):
        operands = self._operands(prepared, addresses, scalars)
        for name, tensor in prepared.tensors.items():
            operands[name] = view(operands[name], tensor)
        if "queries" in prepared.case:
            assert_bounds_fit(operands, prepared.case)
        signature = self._signature
        inputs = {name: operands[name] for name in (*signature.inputs, *signature.scalars)}
        answers = signature.problem.answer(np, inputs, prepared.case, "random")
        if isinstance(answers, Answer):
            answers = {OUTPUT: answers}
        for name, answer in answers.items():
            tensor = prepared.tensors[name]
            is_stored = answer.bound is None
            stored = answer.expected if is_stored else encode(np, answer.expected, tensor.dtype)
            operands[name][...] = stored.reshape(tensor.shape)


def assert_bounds_fit(operands, case):
    """Attention's kernels refuse the others on the device."""
    for side, tokens in (("q", case["queries"]), ("k", case["keys"])):
        if (starts := operands.get(f"{side}_starts")) is not None:
            assert (starts[0], starts[-1]) == (0, tokens) and (np.diff(starts) >= 0).all()
        if (ranges := operands.get(f"{side}_ranges")) is not None:
            assert (np.diff(ranges, prepend=0, append=tokens) >= 0).all()
    if (lengths := operands.get("lengths")) is not None:
        assert ((lengths >= 0) & (lengths <= case["keys"])).all()


def emulated(catalogue, gpu, name, problem, *fields):
    return emulator.load(catalogue, name, problem, CpuCaller(), gpu, fields)


def forget_replays():
    """They would run the kernels of another fixture."""
    for operator in (ATTENTION, GRADIENTS, DECODING):
        operator._replayed.forget()


@contextmanager
def running_on(device, load_on_the_cpu):
    def kernel(name, problem, *fields):
        is_for_an_operator = replay._WATCHED.invocations is not None
        assert (name, problem) in HOMES or not is_for_an_operator
        return load_on_the_cpu(name, problem, *fields)

    with pytest.MonkeyPatch.context() as patch:
        if device == "cpu":
            patch.setattr(replay, "kernel", cache(kernel))
        elif nvcc := shutil.which("nvcc"):
            patch.setenv("ROOFTILE_NVCC", nvcc)
        forget_replays()
        yield


@pytest.fixture(scope="module", params=["cpu", GPU])
def device(request, catalogue):
    gpu = None
    if request.param == "cpu":
        request.getfixturevalue("toolchain")
        gpu = emulator.Emulated()
    with running_on(request.param, partial(emulated, catalogue, gpu)):
        yield request.param


@pytest.fixture(scope="module", params=["cpu", GPU], name="device")
def answering_device(request, catalogue):
    """The `device` of a module that tests how calls of attention are translated. It compiles nothing on the CPU."""
    with running_on(request.param, partial(Answered, catalogue)):
        yield request.param


@pytest.fixture
def launches(monkeypatch):
    """The kernel of each of attention's launches, replayed or not."""
    made = []
    for kind in (Loaded, Answered):

        def note(self, *arguments, launch=kind._launch):
            made.append(self._entrant.kernel)
            launch(self, *arguments)

        monkeypatch.setattr(kind, "_launch", note)
    forget_replays()
    return made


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
