"""Attention's problems: their fields, datasets and counts, and the reference beside PyTorch's autograd."""

import numpy as np
import pytest

import rooftile
from rooftile.errors import RooftileError
from rooftile.formats import FLOATS, decode, encode
from rooftile.runtime.lookup import find_kernel
from rooftile.runtime.signature import Given, Signature
from rooftile.spec import Tensor

rooftile.problem("attention_fwd_bf16")  # makes its family importable

from rooftile_kernels.attention import masks, models  # noqa: E402
from rooftile_kernels.attention.baselines.rivals import Tidied  # noqa: E402
from rooftile_kernels.attention.cases import sized  # noqa: E402
from rooftile_kernels.attention.problems import BACKWARD, HOOKS, PROBLEMS  # noqa: E402

FORWARD = PROBLEMS["attention_fwd_bf16"]
EVERYTHING = {**HOOKS, "corner": "bottom_right", "padded": True, "mask_type": "f32"}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def drawn(problem, case, dataset):
    return problem.inputs(np, np.random.default_rng(1), case, dataset)


@pytest.mark.parametrize(
    ("name", "operands"),
    [
        (
            "fwd_bf16",
            "q k v q_ranges k_ranges mask slopes sinks scale window ahead cap out lse lse_error",
        ),
        (
            "bwd_f16",
            "q k v q_ranges k_ranges mask slopes sinks o grad lse lse_error "
            "scale window ahead cap dq dk dv dsinks",
        ),
        (
            "decode_bf16_paged",
            "q k v lengths page_table starts mask slopes sinks scale window ahead cap out",
        ),
    ],
)
def test_fields_add_their_operands_in_order(catalogue, name, operands):
    entrant = find_kernel(catalogue.folders, f"attention_{name}", fields=EVERYTHING)
    assert entrant.id == "attention/auto"
    assert Signature(entrant.kernel.problem).names == tuple(operands.split())


def test_a_kernel_with_fields_keeps_its_step(catalogue):
    name = "attention/deterministic"
    kernel = find_kernel(catalogue.folders, name, "attention_bwd_bf16", {"capped": True}).kernel
    assert (kernel.name, kernel.problem.capped) == ("deterministic", True)


@pytest.mark.parametrize(
    ("name", "fields", "words"),
    [
        ("attention_fwd_bf16", {"paged": True}, "no field 'paged' to set; it has corner, windowed"),
        ("attention_fwd_bf16", {"dtype": "f16"}, "no field 'dtype'"),
        ("attention_fwd_bf16", {"capped": 50.0}, "capped must be True or False, not 50.0"),
        ("attention_fwd_bf16", {"windowed": True}, "need a corner"),
        ("attention_fwd_bf16", {"corner": "causal"}, "corner must be one of"),
        ("attention_fwd_bf16", {"mask_type": "f16"}, "None, u8, bf16 or f32, not 'f16'"),
        ("attention_bwd_bf16_packed", {"padded": True}, "packed sequences take neither"),
        ("scan_f16", {"padded": True}, "it has none"),
    ],
)
def test_fields_that_make_no_problem_are_named(name, fields, words):
    with pytest.raises(RooftileError, match=words):
        rooftile.load(name, fields=fields)


def test_a_kernel_that_cannot_be_remade_says_so():
    with pytest.raises(RooftileError, match="takes no fields"):
        rooftile.load("attention/ping_pong", problem="attention_fwd_bf16", fields={"padded": True})
    with pytest.raises(TypeError, match="fields must be a dict"):
        rooftile.load("attention_fwd_bf16", fields=["padded"])


def test_a_mask_may_be_boolean_broadcast_and_any_view():
    signature = Signature(FORWARD.with_fields({"mask_type": "u8"}))
    arrays = {
        "q": Given(0, "bfloat16", (2, 5, 4, 64), contiguous=True, device=0),
        "k": Given(0, "bfloat16", (2, 7, 2, 64), contiguous=True, device=0),
        "v": Given(0, "bfloat16", (2, 7, 2, 32), contiguous=True, device=0),
        "mask": Given(3, "bool", (2, 1, 5, 7), contiguous=False, device=0, strides=(0, 0, 1, 5)),
    }
    case, tensors = signature.fit(arrays, device=0)
    assert (case["mask_heads"], case["v_head_size"]) == (1, 32)
    assert signature.problem.tensors(case)["mask"] == Tensor("u8", (2, 1, 5, 7), 3, (0, 0, 1, 5))
    assert tensors["out"].shape == (2, 5, 4, 32)
    for shape in ((5, 7), (2, 2, 5, 7)):
        mask = Given(0, "bool", shape, contiguous=True, device=0)
        with pytest.raises(ValueError, match=r"mask must be .*\(2 or 1, 4 or 1, 5 or 1, 7 or 1\)"):
            signature.fit({**arrays, "mask": mask}, device=0)


@pytest.mark.parametrize(("name", "value"), [("cap", 0), ("cap", np.nan), ("ahead", -1)])
def test_a_bad_scalar_is_named(name, value):
    scalars = {"scale": 1, "window": 1, "ahead": 0, "cap": 1}
    problem = FORWARD.with_fields(EVERYTHING)
    problem.check_scalars(scalars)
    with pytest.raises(ValueError, match=f"{name} must be"):
        problem.check_scalars({**scalars, name: value})


def test_the_reference_is_what_autograd_makes_of_the_formula():
    torch = pytest.importorskip("torch")
    case = {**sized(1, 20, 45, 4, 2, 8), "v_head_size": 16, "ahead": 3, "window": 9}
    backward = BACKWARD["attention_bwd_bf16"].with_fields(EVERYTHING)
    inputs = drawn(backward, case, "peaked")
    inputs["mask"] = np.random.default_rng(2).normal(size=inputs["mask"].shape).astype("f4")
    queries = slice(*inputs["q_ranges"][0])
    keys = slice(*inputs["k_ranges"][0])
    q, k, v, grad = (torch.tensor(decode(np, inputs[n][0], "bf16")) for n in (*"qkv", "grad"))
    sinks = torch.tensor(inputs["sinks"], dtype=torch.float64)
    leaves = [each.requires_grad_() for each in (q, k, v, sinks)]

    scores = torch.einsum("qhd,khd->hqk", q[queries], k[keys].repeat_interleave(2, 1))
    _, rows, columns = scores.shape
    behind = torch.arange(rows)[:, None] + columns - rows - torch.arange(columns)
    logits = inputs["cap"] * torch.tanh(scores * inputs["scale"] / inputs["cap"])
    logits = logits + torch.tensor(inputs["mask"][0, :, queries, keys])
    logits = logits - torch.tensor(inputs["slopes"][0]).double()[:, None, None] * behind.abs()
    logits = logits.masked_fill((behind < -3) | (behind >= 9), -np.inf)
    logits = torch.cat([logits, sinks[:, None, None].expand(-1, rows, 1)], -1)
    out = torch.zeros_like(grad)
    weights = logits.softmax(-1)[..., :-1]
    out[queries] = torch.einsum("hqk,khd->qhd", weights, v[keys].repeat_interleave(2, 1))
    gradients = torch.autograd.grad(out, leaves, grad)

    answers = FORWARD.with_fields(EVERYTHING).answer(np, inputs, case, "peaked")
    lse = answers["lse"].expected
    np.testing.assert_allclose(answers["out"].expected[0], out.detach(), atol=1e-12)
    np.testing.assert_allclose(lse[0, :, queries], logits.logsumexp(-1).detach())
    inputs["o"] = encode(np, answers["out"].expected, "bf16")
    inputs["lse"] = lse.astype("f4")
    answers = backward.answer(np, inputs, case, "peaked")
    for name, gradient in zip(("dq", "dk", "dv", "dsinks"), gradients, strict=True):
        # The reference starts from an output that is rounded to BF16.
        error = np.linalg.norm(answers[name].expected.squeeze() - gradient.numpy())
        assert error < 0.01 * gradient.norm(), name


def test_a_row_of_the_minimum_is_uniform_and_its_count_is_in_lse_error():
    problem = PROBLEMS["attention_fwd_bf16_biased"]
    case = sized(1, 1, 50, 1, 1, 8)
    inputs = drawn(problem, case, "random")
    inputs["mask"][...] = 0xFF7F
    answers = problem.answer(np, inputs, case, "peaked")
    mean = decode(np, inputs["v"], "bf16").mean(axis=1, keepdims=True)
    np.testing.assert_allclose(answers["out"].expected, mean)
    assert answers["out"].bound.max() < 0.01
    assert answers["lse"].expected.item() == -FLOATS["bf16"].largest
    assert answers["lse_error"].expected.item() == pytest.approx(np.log(50))
    assert answers["lse_error"].bound.item() < 1e-3


def test_a_probed_bias_has_every_kind_of_block_and_row():
    stored = masks.probed_mask(np, np.random.default_rng(1), (1, 2, 384, 512), "f16", "peaked")
    is_minimum = stored == -FLOATS["f16"].largest
    is_infinite = stored == -np.inf
    seen = (~is_minimum & ~is_infinite).reshape(2, 3, 128, 4, 128).mean(axis=(2, 4))
    assert (seen == 0).any()
    assert (seen == 1).any()
    assert ((seen > 0.3) & (seen < 0.7)).any()
    assert is_minimum.all(axis=-1).any()
    assert is_infinite.all(axis=-1).any()


def test_padding_is_nan_in_every_input_and_in_no_answer():
    problem = BACKWARD["attention_bwd_f16"].with_fields(EVERYTHING)
    case = sized(5, 30, 40, 2, 1, 8)
    inputs = drawn(problem, case, "range")
    for name in ("q", "k", "v", "mask", "o", "grad", "lse", "lse_error"):
        assert np.isnan(inputs[name]).any(), name
    assert 0 in np.diff(inputs["k_ranges"])
    for answer in problem.answer(np, inputs, case, "range").values():
        assert np.isfinite(answer.expected).all()
        assert np.isfinite(answer.bound).all()


@pytest.mark.parametrize("pattern", masks.Pattern)
def test_only_the_pairs_that_are_seen_count(pattern):
    fields = {"corner": "top_left", "looks_ahead": True, "padded": True, "mask_type": "u8"}
    problem = FORWARD.with_fields(fields)
    case = {**sized(3, 50, 50, 2, 1, 8), "pattern": pattern, "span": 12, "ahead": 5}
    seen = 0
    for sequence in problem.sequences(drawn(problem, case, "random")):
        seen += sum((~sequence.logits.hidden(np, piece)).sum() for piece in sequence.pieces())
    assert problem.ops(case) == 4 * 8 * seen
    assert problem.ops({**case, "v_head_size": 24}) == 2 * (8 + 24) * seen


def test_a_window_of_the_cache_is_all_that_decoding_reads():
    windowed = PROBLEMS["attention_decode_bf16_window"]
    plain = PROBLEMS["attention_decode_bf16"]
    case = {**sized(2, 1, 1000, 4, 2, 64), "window": 100}
    assert windowed.bytes(case) == plain.bytes({**case, "keys": 100})


@pytest.mark.parametrize("mask", ["", "_causal"])
def test_a_padded_case_has_a_packed_twin_with_the_same_work(mask):
    padded = PROBLEMS[f"attention_fwd_bf16_padded{mask}"]
    packed = PROBLEMS[f"attention_fwd_bf16_packed{mask}"]
    assert padded.cold_cases("full")
    for case in padded.cold_cases("full"):
        twin = models.packed_twin(case)
        assert twin in packed.cold_cases("full")
        assert packed.lengths(twin) == padded.lengths(case)
        assert packed.ops(twin) == padded.ops(case)


def test_the_timed_jumps_outrun_the_lazy_maximum():
    problem = PROBLEMS["attention_fwd_bf16_jumps"]
    inputs = drawn(problem, {**sized(1, 1, 512, 1, 1, 128), "jumps": 3}, "random")
    q, k = (decode(np, inputs[name][0, :, 0], "bf16") for name in "qk")
    largest = (q @ k.T * inputs["scale"]).reshape(4, 128).max(axis=1)
    assert (np.diff(largest) > 25).all()


def test_a_rival_is_spared_the_padding_and_nothing_else():
    problem = PROBLEMS["attention_fwd_bf16_padded"]
    case = sized(3, 8, 8, 1, 1, 8)
    written = {"out": np.ones((3, 8, 1, 8)), "lse": np.ones((3, 1, 8))}
    tidied = Tidied(problem, case, lambda: written)
    expected = problem.answer(np, drawn(problem, case, "random"), case, "random")
    assert np.array_equal(tidied["out"] == 0, expected["out"].expected == 0)
    assert np.array_equal(tidied["lse"] == 1, np.isfinite(expected["lse"].expected))
