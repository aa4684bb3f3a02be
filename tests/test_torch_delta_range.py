"""The chunked gated delta rule on NaN and near the end of FP16's range, which only its real kernels can show."""

from itertools import pairwise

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


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("name", ["k", "v", "g", "beta"])
@pytest.mark.parametrize("starts", [None, (0, 9, 9, 40, 70)], ids=["batch", "packed"])
def test_a_nan_reaches_only_what_depends_on_it(device, starts, name, value):
    torch.manual_seed(0)
    inputs = dict(zip(("q", "k", "v", "g", "beta"), tokens(device, 1, 70), strict=True))
    element = (0, 20, 0, 5)
    inputs[name][element[: inputs[name].ndim]] = value
    out, final = ours.chunk_gated_delta_rule(
        **inputs,
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
        cu_seqlens=starts and torch.tensor(starts, device=device),
    )
    zeros = torch.zeros_like(final[:1], dtype=torch.float64)
    for index, (first, end) in enumerate(pairwise(starts or (0, out.shape[1]))):
        if first == end:
            assert not final[index].any()
            continue
        own = [each[:, first:end].double() for each in inputs.values()]
        results = (out[:, first:end], final[index : index + 1])
        for got, exact in zip(results, recurrence(*own, zeros, normalises=True), strict=True):
            is_finite = exact.isfinite()
            assert torch.equal(got.isfinite(), is_finite)
            if is_finite.any():
                assert_near(got[is_finite], exact[is_finite])


@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
def test_nan_padding_spoils_the_gradients_only_of_a_loss_that_uses_it(device, is_compiled):
    torch.manual_seed(0)
    inputs = tokens(device, 1, 30)
    wide = [each[:, :20].double().requires_grad_() for each in inputs]
    for each in inputs:
        each[:, 20:] = torch.nan
    leaves = [each.requires_grad_() for each in inputs]
    rule = ours.chunk_gated_delta_rule
    if is_compiled:
        rule = torch.compile(rule, backend="aot_eager", fullgraph=True)

    def gradients_of_first(count):
        out, _ = rule(*leaves)
        return torch.autograd.grad(out[:, :count].float().sum(), leaves)

    exact_out, _ = recurrence(*wide, torch.zeros(1, 2, 64, 64, device=device).double())
    exact_gradients = torch.autograd.grad(exact_out.sum(), wide)
    for got, exact in zip(gradients_of_first(20), exact_gradients, strict=True):
        assert_near(got[:, :20], exact)
        assert not got[:, 20:].any()
    assert all(each.isnan().any() for each in gradients_of_first(21))


def test_nan_padding_stays_out_of_the_gradients_of_the_gates_parameters(device):
    torch.manual_seed(0)
    inputs = tokens(device, 1, 12)
    for each in inputs:
        each[:, 8:] = torch.nan
    leaves = [each.requires_grad_() for each in (*inputs, *torch.randn(2, 2, device=device))]
    *_, a_log, dt_bias = leaves
    in_kernel = {"use_gate_in_kernel": True, "use_beta_sigmoid_in_kernel": True}

    def gradients(length):
        own = [each[:, :length] for each in inputs]
        out, _ = ours.chunk_gated_delta_rule(*own, A_log=a_log, dt_bias=dt_bias, **in_kernel)
        return torch.autograd.grad(out[:, :8].float().sum(), leaves)

    for padded, unpadded in zip(gradients(12), gradients(8), strict=True):
        assert_near(padded, unpadded.double())


def test_an_output_that_fp16_can_hold_survives_a_score_that_it_cannot(device):
    q, k, v, g, beta = tokens(device, 1, 3)
    inputs = (q.fill_(2e4), k.fill_(1 / 8), v / 1000, g, beta.fill_(1))
    out, _ = ours.chunk_gated_delta_rule(*inputs, scale=1.0)
    zeros = torch.zeros(1, 2, 64, 64, device=device).double()
    exact, _ = recurrence(*(each.double() for each in inputs), zeros, scale=1.0)
    assert_near(out, exact)


def test_the_initial_states_gradient_survives_an_update_that_fp16_cannot_hold(device):
    q, k, v, g, beta = tokens(device, 1, 1)
    k.zero_()[..., 0] = 1 / 3
    state = torch.zeros(1, 2, 64, 64, device=device, requires_grad=True)
    _, final = ours.chunk_gated_delta_rule(
        q, k, v / 1000, g.zero_(), beta.fill_(1), None, state, True, True
    )
    d_final = torch.ones_like(final)
    d_final[:, :, 0, 0] = 30_000
    (gradient,) = torch.autograd.grad(final, state, d_final)
    # The token replaces the first row, and leaves the others.
    assert gradient[:, :, 0].abs().max() < 1 and torch.equal(gradient[:, :, 1:], d_final[:, :, 1:])
