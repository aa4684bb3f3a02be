"""What `rooftile.load` decides without a GPU. tests/gpu/test_load.py has the calls."""

import numpy as np
import pytest
from conftest import STANDIN

import rooftile
from rooftile.errors import RooftileError
from rooftile.runtime.lookup import find_kernel
from rooftile.runtime.overlap import overlap, overlaps_itself
from rooftile.runtime.signature import Given, Signature
from rooftile.spec import Tensor

A = Given(0x10000, "float16", (8, 16), contiguous=True, device=0)
B = Given(0x20000, "float16", (16, 24), contiguous=True, device=0)
OUT = Given(0x30000, "float32", (8, 24), contiguous=True, device=0)


def checked_case(signature, arrays):
    """As a call checks its arrays."""
    case, tensors = signature.fit(arrays, device=0)
    signature.check_apart({name: given.address for name, given in arrays.items()}, tensors)
    return case


def test_a_problem_stands_for_its_auto_and_an_id_must_serve_one_problem(catalogue):
    assert find_kernel(catalogue.folders, "scan_f16").id == "scan/auto"
    assert find_kernel(catalogue.folders, "memory/copy").kernel.problem.name == "copy"
    assert (
        find_kernel(catalogue.folders, "gemm/auto", "gemm_bf16").kernel.problem.name == "gemm_bf16"
    )
    with pytest.raises(RooftileError, match="serves gemm_f16_f32, gemm_bf16, gemm_e4m3"):
        rooftile.load("gemm/auto")
    with pytest.raises(RooftileError, match="did you mean scan_f16"):
        rooftile.load("scan_fp16")


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("grouped/cublaslt", "gemm_grouped_bf16"),
        ("grouped/pytorch", "moe_top2_bf16"),
        ("sparse/cusparselt", "gemm_sparse_f16"),
        ("sparse/cublaslt", "gemm_sparse_e4m3"),
    ],
)
def test_a_baseline_that_would_ignore_an_input_is_not_loaded(catalogue, name, problem):
    with pytest.raises(RooftileError, match="only for benchmarks: it assumes"):
        find_kernel(catalogue.folders, name, problem)


def test_loading_without_a_gpu_says_so(monkeypatch):
    for name, value in {**STANDIN, "STANDIN_NAME": ""}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(RooftileError, match="cannot load scan_f16: no GPU was found"):
        rooftile.load("scan_f16")


@pytest.mark.parametrize(
    ("name", "change", "error", "words"),
    [
        ("a", {"dtype": "float32"}, TypeError, "a must be float16, not float32"),
        ("out", {"dtype": "float16"}, TypeError, "out must be float32"),
        ("b", {"shape": (24, 16)}, ValueError, "b K x N"),
        ("a", {"shape": (128,)}, ValueError, "a must be M x K"),
        ("out", {"shape": (24, 8)}, ValueError, r"out must have the shape \(8, 24\)"),
        ("b", {"contiguous": False}, ValueError, "b must be contiguous"),
        ("a", {"device": 1}, ValueError, "a is on GPU 1"),
        ("a", {"address": 0x10002}, ValueError, "multiple of 16 bytes"),
        ("out", {"address": 0x200F0}, ValueError, "out shares memory with b"),
    ],
)
def test_a_misfit_is_named(catalogue, name, change, error, words):
    signature = Signature(catalogue.problems()["gemm_f16_f32"])
    arrays = {"a": A, "b": B, "out": OUT}
    assert checked_case(signature, arrays) == {"m": 8, "n": 24, "k": 16}
    _, tensors = signature.fit({"a": A, "b": B}, device=0)
    assert tensors["out"].shape == (8, 24)
    with pytest.raises(error, match=words):
        checked_case(signature, {**arrays, name: arrays[name]._replace(**change)})


def test_elementwise_arrays_may_start_anywhere_and_be_their_own_output(catalogue):
    signature = Signature(catalogue.problems()["add_f16"])
    odd = A._replace(address=0x50002)
    assert checked_case(signature, {"a": odd, "b": odd, "out": odd})["skew"] == 0
    assert checked_case(signature, {"a": odd, "b": odd})["skew"] == 1
    assert checked_case(signature, {"a": A, "b": odd, "out": A})["skew"] == 1
    with pytest.raises(ValueError, match="shares memory"):
        checked_case(signature, {"a": odd, "b": A, "out": odd._replace(address=0x50004)})


def test_arguments_come_by_place_or_by_name(catalogue):
    signature = Signature(catalogue.problems()["scale_add_f32"])
    assert signature.arrange(("a", "b"), {"beta": 3, "alpha": 2}) == ["a", "b", 2, 3, None]
    with pytest.raises(TypeError, match="an extra a"):
        signature.arrange(("a",), {"a": 1})
    with pytest.raises(TypeError, match="lacks beta"):
        signature.check_values({"a": "a", "b": "b", "alpha": 2, "beta": None, "out": None})


def test_an_option_may_be_numpys_scalar(catalogue):
    signature = Signature(catalogue.problems()["conv2d_bf16"])
    named = {"stride_h": np.int32(2), "stride_w": np.array(3)}
    assert signature.take_options(named) == (("stride_h", 2), ("stride_w", 3))


def bytes_of(tensor, itemsize, start):
    """The address of every byte of every element."""
    elements = np.array(tensor.strides) @ np.indices(tensor.shape).reshape(len(tensor.shape), -1)
    return (start + itemsize * elements[:, None] + np.arange(itemsize)).ravel().tolist()


def test_overlap_is_what_listing_every_byte_finds():
    rng = np.random.default_rng(0)

    def drawn(dtype):
        shape = tuple(rng.integers(0, 5, 3).tolist())
        return Tensor(dtype, shape, strides=tuple(rng.integers(0, 24, 3).tolist()))

    for _ in range(3000):
        first = drawn("f16")
        second = drawn("f32")
        gap = int(rng.integers(-60, 60))
        own = bytes_of(first, 2, gap)
        assert overlaps_itself(first.shape, first.strides) == (len(set(own)) < len(own))
        assert overlap(first, second, gap) == bool(set(own) & set(bytes_of(second, 4, 0)))


@pytest.mark.parametrize("shape", [(64, 131072, 2, 8, 128), (257, 32, 2, 40001, 80)], ids=str)
def test_the_halves_of_a_large_cache_are_apart(shape):
    strides = list(Tensor("bf16", shape).element_strides)
    gap = 2 * strides.pop(2)
    half = Tensor("bf16", shape[:2] + shape[3:], strides=tuple(strides))
    assert not overlap(half, half, gap)
    assert overlap(half, half, gap - 2)
