"""rooftile.torch's softmax, cross-entropy and norms, beside PyTorch's own."""

import pytest

torch = pytest.importorskip("torch")

from torch_device import beside_float64, device, samples_of  # noqa: E402, F401

import rooftile.torch as ours  # noqa: E402
from rooftile.torch import constants  # noqa: E402

# ruff: noqa: F811  (the fixture is imported)
F = torch.nn.functional


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(
    "name",
    [
        "softmax",
        "log_softmax",
        "nn.functional.cross_entropy",
        "nn.functional.rms_norm",
        "nn.functional.layer_norm",
    ],
)
def test_pytorchs_own_samples_pass_with_gradients(device, name, dtype):
    if device == "cpu" and dtype != torch.float32:
        pytest.skip("each type would compile every variant again, so only a GPU runs them all")
    theirs, samples = samples_of(name, device, dtype)
    for inputs, options in samples:
        tolerance = max(1e-5, 4 * torch.finfo(dtype).eps)
        beside_float64(
            getattr(ours, name.split(".")[-1]),
            theirs,
            *inputs,
            tolerance=tolerance,
            least=1,
            **options,
        )


@pytest.fixture
def normal(device):
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape, device=device, requires_grad=True)


@pytest.mark.parametrize(("shape", "dim"), [((2, 19, 3, 6), 1), ((5, 17), 0), ((2, 1, 3, 16), 2)])
def test_a_short_middle_axis_is_read_in_place(normal, shape, dim):
    x = normal(*shape)
    for function, theirs in ((ours.softmax, F.softmax), (ours.log_softmax, F.log_softmax)):
        beside_float64(function, theirs, x, dim=dim, tolerance=1e-5)
        assert function(x, dim).is_contiguous()
    moved = x.movedim(dim, -1)
    assert ours.softmax(moved, -1).is_contiguous()
    assert torch.ops.rooftile.softmax(moved).movedim(-1, dim).is_contiguous()
    torch.library.opcheck(torch.ops.rooftile.softmax, (moved.detach().requires_grad_(),))


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_the_loss_of_each_pixel(normal, reduction):
    x = normal(2, 19, 3, 6)
    target = torch.randint(19, (2, 3, 6), device=x.device)
    options = {"reduction": reduction, "ignore_index": 3}
    beside_float64(ours.cross_entropy, F.cross_entropy, x, target, tolerance=1e-5, **options)


def test_a_missing_parameter_is_made_once_even_in_inference_mode(normal, monkeypatch):
    monkeypatch.setattr(constants, "_KEPT", {})
    x = normal(3, 8)
    with torch.inference_mode():
        ours.layer_norm(x.detach(), (8,))
    monkeypatch.delattr(torch, "full")
    beside_float64(ours.layer_norm, F.layer_norm, x, (8,), tolerance=1e-5)


@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("name", "trained", "gradient"),
    [
        ("rms_norm", [False], "rmsnorm_backward_frozen"),
        ("layer_norm", [], "layernorm_backward_frozen"),
        ("layer_norm", [False, False], "layernorm_backward_frozen"),
        ("layer_norm", [False, True], "layernorm_backward"),
    ],
)
def test_a_norm_sums_its_parameters_gradients_only_if_one_is_trained(
    normal, name, trained, gradient, is_compiled
):
    function = getattr(ours, name)
    if is_compiled:
        torch.compiler.reset()
        function = torch.compile(function, backend="aot_eager", fullgraph=True)
    parameters = [normal(40).requires_grad_(each) for each in trained]
    inputs = (normal(3, 5, 40), (40,), *parameters)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        theirs = getattr(torch.nn.functional, name)
        beside_float64(function, theirs, *inputs, eps=1e-5, tolerance=2**-6)
    names = {event.name for event in profile.events()}
    assert {each for each in names if each.startswith("rooftile::") and "backward" in each} == {
        f"rooftile::{gradient}"
    }


def test_smoothing_and_weights_and_views(normal):
    x = normal(6, 14)[:, 1::2]
    weight = normal(7).detach().abs()
    target = torch.tensor([0, 6, 2, 3, 3, 1], device=x.device)
    options = {"weight": weight, "ignore_index": 3, "label_smoothing": 0.2}
    beside_float64(ours.cross_entropy, F.cross_entropy, x, target, tolerance=1e-5, **options)
    beside_float64(ours.layer_norm, F.layer_norm, x.T, (6,), None, normal(6), tolerance=1e-5)


def test_smoothing_leaves_out_an_ignored_rows_infinity(device):
    x = torch.tensor([[1, 2], [0, -torch.inf]], device=device)
    target = torch.tensor([0, -100], device=device)
    loss = ours.cross_entropy(x, target, label_smoothing=0.1)
    assert loss.item() == pytest.approx(
        F.cross_entropy(x[:1], target[:1], label_smoothing=0.1).item()
    )


@pytest.mark.parametrize("poison", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("smoothing", [0.0, 0.1, 1.0])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_nothing_in_an_ignored_row_matters(normal, poison, reduction, smoothing, is_weighted):
    clean = normal(4, 7)
    target = torch.tensor([1, 3, 6, 3], device=clean.device)
    spoiled = clean.detach().clone()
    spoiled[1] = poison
    spoiled[3, 0] = poison
    spoiled.requires_grad_()
    options = {"ignore_index": 3, "reduction": reduction, "label_smoothing": smoothing}
    weight = normal(7).detach().abs() if is_weighted else None
    loss = ours.cross_entropy(spoiled, target, weight, **options)
    expected = F.cross_entropy(clean, target, weight, **options)
    torch.testing.assert_close(loss, expected)
    grad = torch.ones_like(loss)
    expected.backward(grad)
    loss.backward(torch.where(target == 3, poison, grad) if reduction == "none" else grad)
    torch.testing.assert_close(spoiled.grad, clean.grad)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_with_every_target_ignored_the_gradient_is_zero(normal, smoothing, is_weighted):
    x = normal(4, 7)
    target = torch.full((4,), -100, device=x.device)
    weight = torch.full((7,), torch.inf, device=x.device) if is_weighted else None
    loss = ours.cross_entropy(x, target, weight, label_smoothing=smoothing)
    loss.backward()
    assert loss.isnan()
    assert torch.equal(x.grad, torch.zeros_like(x))


def test_cross_entropy_refuses_what_pytorchs_does(normal):
    x = normal(3, 2)
    labels = torch.zeros(3, dtype=torch.int64, device=x.device)
    probabilities = x.detach().softmax(1)
    for target in (labels, probabilities):
        for options, message in (
            ({"label_smoothing": 1.5}, "between 0.0 and 1.0"),
            ({"label_smoothing": -0.1}, "between 0.0 and 1.0"),
            ({"label_smoothing": torch.nan}, "between 0.0 and 1.0"),
            ({"weight": x.new_ones(3)}, "each of 2 classes"),
            ({"weight": x.new_ones(1)}, "each of 2 classes"),
            ({"weight": x.new_ones(1, 2)}, "each of 2 classes"),
        ):
            with pytest.raises(RuntimeError, match=message):
                ours.cross_entropy(x, target, **options)
    with pytest.raises(RuntimeError, match="ignore_index is not supported"):
        ours.cross_entropy(x, probabilities, ignore_index=1)


def test_they_are_operators_that_compile(normal):
    x = normal(2, 3, 7)
    w = normal(7)
    operators = torch.ops.rooftile
    target = torch.zeros(2, 3, dtype=torch.int64, device=x.device)
    for operator, arguments in (
        (operators.softmax, (x,)),
        (operators.log_softmax, (x,)),
        (operators.cross_entropy, (x, target, -100)),
        (operators.rmsnorm, (x, w, 1e-5)),
        (operators.layernorm, (x, w, w, 1e-5)),
    ):
        torch.library.opcheck(operator, arguments)

    def model(library):
        def loss(x, w):
            normed = library.rms_norm(library.layer_norm(x, (7,), w), (7,), w, 1e-5)
            return library.cross_entropy(library.softmax(normed, 1).mT, target)

        return loss

    compiled = torch.compile(model(ours), fullgraph=True, backend="aot_eager")
    beside_float64(compiled, model(F), x, w, tolerance=1e-4)


def test_what_cannot_be_done_is_named(normal):
    x = normal(3, 7)

    def twice():
        (slope,) = torch.autograd.grad(ours.softmax(x, 1).square().sum(), x, create_graph=True)
        slope.sum().backward()

    for attempt, message in (
        (lambda: ours.softmax(x.double(), 1), "not torch.float64"),
        (lambda: ours.layer_norm(x, (3,)), "must end the input's"),
        (lambda: ours.cross_entropy(x, x[0].long()), "target must be int64 of"),
        (twice, "softmax_backward has no gradient"),
    ):
        with pytest.raises(RuntimeError, match=message):
            attempt()
