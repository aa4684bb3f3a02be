"""The numbers that rooftile.torch and a loaded kernel take, and the gradients that they refuse."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch.autograd import forward_ad  # noqa: E402
from torch_device import device  # noqa: E402, F401

import rooftile.torch as ours  # noqa: E402
from rooftile.torch import replay  # noqa: E402

# ruff: noqa: F811  (the fixture is imported)


@pytest.fixture
def normal(device):
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape, device=device, dtype=torch.bfloat16)


def with_every_number(x, real, whole):
    """Each operator that takes a number, on 1 x 8 x 8 x 16."""
    weight = x[0, 0, 0]
    target = torch.arange(8, device=x.device)
    return [
        ours.scaled_dot_product_attention(x, x, x, dropout_p=real(0.0), scale=real(0.5)),
        ours.cached_attention(x, x, x, scale=real(0.5)),
        ours.conv2d(
            x, x[:, :4, :3, :3].repeat(8, 1, 1, 1), None, whole(2), whole(1), whole(1), whole(2)
        ),
        ours.conv2d(x, x[:, :, :3, :3], stride=(whole(2), whole(1)), padding=[whole(1)]),
        ours.softmax(x, whole(1)),
        ours.log_softmax(x, whole(-1)),
        ours.rms_norm(x, (whole(16),), eps=real(0.5)),
        ours.layer_norm(x, [whole(16)], eps=real(0.5)),
        ours.rms_norm_residual(x, x.clone(), weight, real(0.5)),
        ours.cross_entropy(x[0, 0], target, ignore_index=whole(3), label_smoothing=real(0.5)),
    ]


@pytest.mark.parametrize(
    ("real", "whole"),
    [
        (np.float64, np.int64),
        (np.float32, np.int32),
        (np.float16, np.int8),
        (np.array, np.array),
        (torch.tensor, torch.tensor),
    ],
)
def test_any_librarys_scalar_is_a_number(normal, real, whole):
    x = normal(1, 8, 8, 16)
    expected = with_every_number(x, float, int)
    torch.testing.assert_close(with_every_number(x, real, whole), expected, rtol=0, atol=0)


@pytest.mark.parametrize("dynamic", [False, True])
def test_pythons_numbers_compile_into_one_graph(normal, dynamic):
    x = normal(1, 8, 8, 16)
    compiled = torch.compile(
        with_every_number, fullgraph=True, dynamic=dynamic, backend="aot_eager"
    )
    expected = with_every_number(x, float, int)
    torch.testing.assert_close(compiled(x, float, int), expected, rtol=0, atol=0)


@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_compiled_function_reads_a_numpy_scalar_at_each_call(normal, fullgraph):
    x = normal(8, 16)

    def norm(x, eps):
        return ours.rms_norm(x, (16,), eps=eps)

    torch.compiler.reset()
    compiled = torch.compile(norm, fullgraph=fullgraph, backend="aot_eager")
    for eps in (0.5, 2.0, 8.0):
        assert torch.equal(compiled(x, np.float64(eps)), norm(x, eps))


def test_a_compiled_scalar_does_not_depend_on_what_is_imported(normal):
    """Dynamo walks a dictionary that it reads, and fails if that imports a module meanwhile."""
    guarded = []

    def keep_all(guards):
        guarded.extend(guard.name for guard in guards)
        return [True] * len(guards)

    def norm(x, eps):
        return ours.rms_norm(x, (16,), eps=eps)

    torch.compiler.reset()
    options = {"guard_filter_fn": keep_all}
    compiled = torch.compile(norm, fullgraph=True, backend="eager", options=options)
    compiled(normal(8, 16), np.float64(0.5))
    assert guarded
    assert [name for name in guarded if "sys.modules" in name] == []


def test_what_is_no_such_number_is_refused(normal):
    x = normal(1, 8, 8, 16)
    learnt = torch.tensor(0.5, requires_grad=True)
    for attempt in (
        lambda: ours.scaled_dot_product_attention(x, x, x, scale=learnt),
        lambda: ours.scaled_dot_product_attention(x, x, x, scale="0.5"),
        lambda: ours.conv2d(x, x, stride=np.float32(1.5)),
        lambda: ours.softmax(x, True),
    ):
        with pytest.raises(TypeError, match=r"must be (a number|an integer)"):
            attempt()


def test_conv2d_refuses_what_pytorchs_does(normal):
    x = normal(1, 8, 8, 16)
    for weight, options in (
        (x[:, :, :0], {}),
        (x[:0], {}),
        (x[0], {"padding": "same"}),
        (x, {"dilation": (1, 1, 1), "padding": "same"}),
    ):
        for conv2d in (torch.nn.functional.conv2d, ours.conv2d):
            with pytest.raises(RuntimeError):
                conv2d(x, weight, **options)


@pytest.fixture
def rmsnorm(device):
    """As `rooftile.load` gives it."""
    return replay.kernel("rows/auto", "rmsnorm_bf16")


@pytest.mark.parametrize("real", [np.float16, np.array, torch.tensor])
def test_a_loaded_kernel_takes_any_librarys_scalar(normal, rmsnorm, real):
    x = normal(8, 16)
    assert torch.equal(rmsnorm(x, x[0], real(0.5))[0], rmsnorm(x, x[0], 0.5)[0])


def test_a_loaded_kernel_refuses_to_drop_a_gradient(normal, rmsnorm):
    x = normal(8, 16)
    learnt = x.clone().requires_grad_()
    out = torch.zeros_like(x)
    with pytest.raises(NotImplementedError, match="requires a gradient"):
        rmsnorm(learnt, x[0], 0.5, out=out)
    with pytest.raises(NotImplementedError, match="requires a gradient"):
        rmsnorm(x, x[0], 0.5, out=learnt)
    with pytest.raises(TypeError, match="eps must be a number"):
        rmsnorm(x, x[0], torch.tensor(0.5, requires_grad=True), out=out)
    with forward_ad.dual_level(), torch.no_grad():
        with pytest.raises(NotImplementedError, match="forward-mode gradient"):
            rmsnorm(forward_ad.make_dual(x, x.clone()), x[0], 0.5, out=out)
        with pytest.raises(TypeError, match="eps must be a number"):
            rmsnorm(x, x[0], forward_ad.make_dual(torch.tensor(0.5), torch.tensor(1.0)), out=out)
    assert not out.any()
    with torch.no_grad():
        assert torch.equal(rmsnorm(learnt, x[0], 0.5)[0], rmsnorm(x, x[0], 0.5)[0])
