"""NaN, infinity and huge values reach only the results that they belong in."""

import pytest

torch = pytest.importorskip("torch")

from torch_device import device  # noqa: E402, F401

from rooftile.torch import cached_attention, replay  # noqa: E402
from rooftile.torch import scaled_dot_product_attention as attention  # noqa: E402

# ruff: noqa: F811  (the fixture is imported)
THEIRS = torch.nn.functional.scaled_dot_product_attention
NOT_FINITE = [torch.nan, torch.inf]


def normal(device, *shape, dtype=torch.bfloat16):
    return torch.randn(shape, device=device, dtype=dtype)


def packed_results(mask, tensors, starts):
    """The output and the three gradients."""
    q, k, v, grad = tensors
    forward = replay.kernel("attention/auto", f"attention_fwd_bf16_{mask}")
    backward = replay.kernel("attention/auto", f"attention_bwd_bf16_{mask}")
    out, lse = forward(q, k, v, starts, starts, scale=0.125)
    gradients = backward(q, k, v, starts, starts, o=out, grad=grad, lse=lse, scale=0.125)
    return out, *gradients


@pytest.mark.parametrize("mask", ["packed", "packed_causal"])
@pytest.mark.parametrize(
    ("spoilt", "kept"), [(slice(100, 128), slice(0, 100)), (slice(0, 100), slice(100, 128))]
)
def test_a_packed_sequence_keeps_its_bits_whatever_its_neighbour_holds(device, mask, spoilt, kept):
    torch.manual_seed(0)
    clean = normal(device, 4, 128, 1, 64)
    starts = torch.tensor([0, 100, 128], dtype=torch.int32, device=device)
    expected = packed_results(mask, clean, starts)
    for operand, value in enumerate([torch.nan, torch.nan, torch.inf, torch.nan]):
        tensors = clean.clone()
        tensors[operand, spoilt] = value
        for result, wanted in zip(packed_results(mask, tensors, starts), expected, strict=True):
            assert torch.equal(result[kept], wanted[kept])


@pytest.mark.parametrize("value", NOT_FINITE)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_later_token_does_not_reach_an_earlier_one(device, dtype, value):
    torch.manual_seed(0)
    q, k, v = normal(device, 3, 1, 1, 90, 64, dtype=dtype)
    v[:, :, 70:] = value
    out = attention(q.requires_grad_(), k, v, is_causal=True)
    (dq,) = torch.autograd.grad(out, q, torch.ones_like(out))

    early_q, early_k, early_v = (each.detach()[:, :, :70].double() for each in (q, k, v))
    exact = THEIRS(early_q.requires_grad_(), early_k, early_v, is_causal=True)
    (exact_dq,) = torch.autograd.grad(exact.sum(), early_q)
    torch.testing.assert_close(out[:, :, :70].double(), exact, rtol=0.01, atol=0.01)
    torch.testing.assert_close(dq[:, :, :70].double(), exact_dq, rtol=0.03, atol=0.03)
    assert not out[:, :, 70:].isfinite().any()


@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize("exponent", [100, 127])
def test_a_huge_v_gives_a_finite_mean(device, queries, exponent):
    torch.manual_seed(0)
    q = normal(device, 1, 1, queries, 64)
    k = normal(device, 1, 1, 300, 64)
    # Later keys get weights that are far above the first block's, but not enough for a new maximum.
    q[..., 0] = 8
    k[..., 128:, 0] += 16
    v = torch.rand_like(k) * 2.0**exponent
    exact = THEIRS(q.double(), k.double(), v.double())
    torch.testing.assert_close(attention(q, k, v).double(), exact, rtol=0.01, atol=0)


def test_a_decoded_token_does_not_reach_the_one_before(device):
    torch.manual_seed(0)
    q = normal(device, 1, 2, 1, 64)
    k, v = normal(device, 2, 1, 48, 1, 64)
    v[:, 39:] = torch.nan
    lengths = torch.tensor([40], dtype=torch.int32, device=device)
    out = cached_attention(q, k, v, lengths)
    exact = THEIRS(q[0, :1, 0].double(), k[0, :39, 0].double(), v[0, :39, 0].double())
    torch.testing.assert_close(out[0, :1, 0].double(), exact, rtol=0.01, atol=0.01)
    assert out[0, 1].isnan().all()
