"""A repeated call takes the short path, and gives what the operator's whole function gives."""

import pytest

torch = pytest.importorskip("torch")

from torch_calls import CALLS  # noqa: E402
from torch_device import device  # noqa: E402, F401

import rooftile.torch as ours  # noqa: E402
from rooftile.runtime.loaded import Loaded  # noqa: E402
from rooftile.torch.replay import Replayed  # noqa: E402

# ruff: noqa: F811  (the fixture is imported)


@pytest.fixture
def normal(device):
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape, device=device, dtype=torch.bfloat16)


def everything_of(name, normal, seed):
    """A call's result, its arguments afterwards, and their gradients."""
    function, make, has_gradient = CALLS[name]
    torch.manual_seed(seed)
    arguments = make(normal)
    leaves = [x.requires_grad_() for x in arguments if has_gradient and x.is_floating_point()]
    result = function(*arguments)
    gradients = torch.autograd.grad(result.sum() + result.square().sum(), leaves) if leaves else ()
    return [result, *arguments, *gradients]


@pytest.mark.parametrize("name", CALLS)
def test_a_repeated_call_is_replayed_and_gives_the_same(normal, name, monkeypatch):
    # These stay alive, so that the replay meets other addresses.
    first = everything_of(name, normal, seed=1)
    with monkeypatch.context() as patch:
        patch.delattr(Loaded, "invoke")
        replayed = everything_of(name, normal, seed=2)
    monkeypatch.setattr(Replayed, "__call__", lambda self, xs, options: self._run(*xs, *options))
    in_full = everything_of(name, normal, seed=2)
    assert not torch.equal(first[0], in_full[0])
    torch.testing.assert_close(replayed, in_full, rtol=0, atol=0, check_stride=True)


def test_one_tensor_given_twice_is_not_taken_for_two(normal):
    a = normal(8, 8).round()
    b = normal(8, 8).round()
    for left, right in [(a, a), (a, b), (b, b), (b, a)]:
        assert torch.equal(ours.linear(left, right), (left.float() @ right.float().T).bfloat16())


def test_what_is_copied_is_copied_every_time(normal):
    """A head of 12 is padded, a negative scale goes into the queries, and a misaligned view is copied."""
    for _ in range(2):
        misaligned = normal(65)[1:].view(1, 1, 4, 16)
        for x, scale in [
            (normal(1, 1, 4, 12), 1.0),
            (normal(1, 1, 4, 16), -1.0),
            (misaligned, 1.0),
        ]:
            exact = torch.nn.functional.scaled_dot_product_attention(*[x.float()] * 3, scale=scale)
            result = ours.scaled_dot_product_attention(x, x, x, scale=scale)
            torch.testing.assert_close(result.float(), exact, rtol=0, atol=0.03)


def test_a_replay_heeds_its_options(normal):
    x = normal(3, 24)
    weight = normal(24)
    for eps in (1e-5, 100.0, 1e-5):
        exact = torch.nn.functional.rms_norm(x.float(), (24,), weight.float(), eps)
        torch.testing.assert_close(ours.rms_norm(x, (24,), weight, eps), exact.bfloat16())


def test_a_replayed_write_is_checked_and_is_told_to_autograd(normal):
    x, residual, weight = normal(3, 24), normal(3, 24), normal(24)
    for _ in range(2):
        version = residual._version
        ours.rms_norm_residual(x, residual, weight, 1e-5)
        assert residual._version > version
    rows = normal(4, 24)
    with pytest.raises(ValueError, match="shares memory"):
        ours.rms_norm_residual(rows[:3], rows[1:], weight, 1e-5)


@pytest.mark.parametrize("name", ["conv2d", "cached_attention", "rotary_into_cache"])
def test_an_operator_with_no_gradient_refuses_in_the_forward_call(normal, name):
    function, make, _ = CALLS[name]
    first, *others = make(normal)
    with pytest.raises(NotImplementedError, match=f"{name} .*has no gradient"):
        function(first.requires_grad_(), *others)
