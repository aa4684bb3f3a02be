"""The chunked gated delta rule near the end of FP16's range, which only its real kernels can show."""

import pytest

torch = pytest.importorskip("torch")

from test_torch_delta import assert_near, recurrence, tokens  # noqa: E402
from torch_device import device  # noqa: E402, F401

import rooftile.torch as ours  # noqa: E402

# ruff: noqa: F811  (the fixture is imported)


@pytest.mark.parametrize(("largest_value", "largest_state"), [(6e4, 1), (1, 3e5)])
def test_results_that_fp16_can_hold_survive_a_state_or_an_update_that_it_cannot(
    device, largest_value, largest_state
):
    torch.manual_seed(0)
    q, k, v, g, beta = tokens(device, batch=1)
    state = torch.randn(1, 2, 64, 64, device=device)
    # The second head stays ordinary.
    v[:, :, 0] = v[:, :, 0].sign() * largest_value
    state[:, 0] *= largest_state / state.abs().max()
    inputs = (q, k, v, g, beta, state)
    leaves = [x.requires_grad_() for x in inputs]
    wide = [x.detach().double().requires_grad_() for x in inputs]

    out, final = ours.chunk_gated_delta_rule(*leaves[:5], None, leaves[5], True, True)
    exact_out, exact_final = recurrence(*wide, normalises=True)
    for head in range(2):
        assert_near(out[:, :, head], exact_out[:, :, head])
        assert_near(final[:, head], exact_final[:, head])

    weights = torch.randn_like(out) / 16
    gradients = torch.autograd.grad(out, leaves, weights)
    exact_gradients = torch.autograd.grad(exact_out, wide, weights.double())
    for got, exact in zip(gradients, exact_gradients, strict=True):
        assert_near(got, exact)
