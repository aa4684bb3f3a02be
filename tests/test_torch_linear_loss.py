"""linear_cross_entropy, beside the plain head in float64."""

import weakref

import pytest

torch = pytest.importorskip("torch")

from answered_device import device, normal  # noqa: E402, F401
from torch.nn import functional  # noqa: E402

from rooftile.torch import linear_cross_entropy, linear_loss  # noqa: E402

# ruff: noqa: F811  (the fixtures are imported)

CLASSES = 40


@pytest.fixture
def target(device):
    return torch.tensor([[3, 39, -100, 0, 7], [-100, 7, 7, 21, 5]], device=device)


def plain(x, weight, target, linear_bias=None, **options):
    logits = functional.linear(x, weight, linear_bias)
    return functional.cross_entropy(logits.flatten(0, -2), target.flatten(), **options)


def loss_and_gradients(function, x, weight, bias, target, factor=1.0, **options):
    loss = function(x, weight, target, linear_bias=bias, **options)
    leaves = [each for each in (x, weight, bias) if each is not None and each.requires_grad]
    return loss, *torch.autograd.grad(factor * loss, leaves)


def widened(*tensors):
    return [
        x if x is None else x.detach().double().requires_grad_(x.requires_grad) for x in tensors
    ]


def assert_near(results, references, tolerance=2**-7):
    for got, exact in zip(results, references, strict=True):
        size = exact.abs().max().item()
        torch.testing.assert_close(got.double(), exact, rtol=0, atol=tolerance * size)


@pytest.mark.parametrize(
    ("dtype", "reduction", "chunk_rows", "learnt"),
    [
        (torch.bfloat16, "mean", 4, "x weight bias"),
        (torch.float16, "sum", 100, "x weight"),
        (torch.bfloat16, "sum", 5, "x"),
        (torch.float16, "mean", 3, "weight"),
    ],
)
def test_it_gives_the_plain_heads_loss_and_gradients(
    normal, target, dtype, reduction, chunk_rows, learnt
):
    x = normal(5, 2, 16, dtype=dtype).requires_grad_("x" in learnt).transpose(0, 1)
    weight = normal(CLASSES, 16, dtype=dtype, scale=0.2).requires_grad_("weight" in learnt)
    bias = normal(CLASSES, dtype=dtype) if "bias" in learnt else None
    head = (x, weight, bias)
    results = loss_and_gradients(
        linear_cross_entropy, *head, target, 3.0, reduction=reduction, chunk_rows=chunk_rows
    )
    assert results[0].dtype == torch.float32
    assert_near(
        results, loss_and_gradients(plain, *widened(*head), target, 3.0, reduction=reduction)
    )


@pytest.mark.parametrize("is_learning", [False, True])
def test_only_one_chunks_logits_exist_at_a_time(normal, target, monkeypatch, is_learning):
    made = []

    def linear(*operands, linear=linear_loss.linear):
        assert all(earlier() is None for earlier, _ in made)
        logits = linear(*operands)
        made.append((weakref.ref(logits), len(logits)))
        return logits

    monkeypatch.setattr(linear_loss, "linear", linear)
    with torch.set_grad_enabled(is_learning):
        loss = linear_cross_entropy(normal(2, 5, 16), normal(CLASSES, 16), target, chunk_rows=4)
    assert [rows for _, rows in made] == [4, 4, 2]
    assert loss.requires_grad == is_learning


def test_the_weights_gradient_is_rounded_once(normal, device):
    """Each later chunk adds less than half an ulp of BF16 to what the first gave."""
    x = torch.full((17, 8), 2.0**-9, dtype=torch.bfloat16, device=device)
    x[0] = 1
    weight = normal(8, 8, scale=0.0)
    target = torch.zeros(17, dtype=torch.int64, device=device)
    options = {"reduction": "sum", "chunk_rows": 1}
    _, gradient = loss_and_gradients(linear_cross_entropy, x, weight, None, target, **options)
    assert (gradient[1:] == (1 + 16 * 2.0**-9) / 8).all()


def test_probabilities_below_fp16s_range_reach_a_scaled_loss(device):
    x = torch.ones(2, 8, dtype=torch.float16, device=device)
    weight = torch.full((8, 8), -2.5, dtype=torch.float16, device=device)
    weight[0] = 0
    weight.requires_grad_()
    target = torch.ones(2, dtype=torch.int64, device=device)
    _, gradient = loss_and_gradients(linear_cross_entropy, x, weight, None, target, 2.0**15)
    _, exact = loss_and_gradients(plain, *widened(x, weight, None), target, 2.0**15)
    torch.testing.assert_close(gradient.double(), exact, rtol=2**-8, atol=0)


def test_nan_in_an_ignored_row_reaches_nothing(normal, target):
    x = normal(2, 5, 16)
    others = (normal(CLASSES, 16), normal(CLASSES), target)
    spoilt = x.detach().masked_fill((target == -100)[..., None], torch.nan).requires_grad_()
    results = loss_and_gradients(linear_cross_entropy, spoilt, *others)
    expected = loss_and_gradients(linear_cross_entropy, x, *others)
    torch.testing.assert_close(results, expected, rtol=0, atol=0)


@pytest.mark.parametrize("rows", [0, 3])
def test_the_mean_of_no_rows_is_nan_with_gradients_of_zero(normal, device, rows):
    target = torch.full((rows,), 5, device=device)
    head = (normal(rows, 16), normal(CLASSES, 16), normal(CLASSES))
    loss, *gradients = loss_and_gradients(linear_cross_entropy, *head, target, ignore_index=5)
    assert loss.isnan()
    assert [each.count_nonzero() for each in gradients] == [0, 0, 0]


def test_autocast_casts_its_operands(normal, device, target):
    head = (normal(2, 5, 16, dtype=torch.float32), normal(CLASSES, 16, dtype=torch.float32), None)
    with torch.autocast(device, torch.float16):
        results = loss_and_gradients(linear_cross_entropy, *head, target)
    assert_near(results, loss_and_gradients(plain, *widened(*head), target))


def test_its_shape_function_and_gradient_can_be_traced(normal, target):
    arguments = (normal(2, 5, 16), normal(CLASSES, 16), None, target, -100, 4, [True, True, False])
    torch.library.opcheck(torch.ops.rooftile.linear_cross_entropy, arguments)


def test_what_cannot_be_done_is_named(normal, target):
    x = normal(2, 5, 16)
    weight = normal(CLASSES, 16)
    loss = linear_cross_entropy(x, weight, target)
    traced_for_inference = (x, weight, None, target, -100, 4, [False] * 3)
    for attempt, message in (
        (lambda: linear_cross_entropy(x, weight, target, reduction="none"), "mean or sum"),
        (lambda: linear_cross_entropy(x, weight, target, chunk_rows=0), "must be positive"),
        (lambda: linear_cross_entropy(x, weight.T, target), r"\(classes, hidden\)"),
        (lambda: linear_cross_entropy(x, weight, target.T), "target must be int64 of"),
        (lambda: linear_cross_entropy(x, weight, target, linear_bias=x[0, 0]), "linear_bias must"),
        (lambda: linear_cross_entropy(x.float(), weight.float(), target), "not torch.float32"),
        (lambda: torch.ops.rooftile.linear_cross_entropy(*traced_for_inference), "traced without"),
        (lambda: torch.autograd.grad(loss, x, create_graph=True), "no second-order"),
    ):
        with pytest.raises((RuntimeError, ValueError), match=message):
            attempt()
