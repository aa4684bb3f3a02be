"""rooftile.torch's GEMMs, beside PyTorch's own."""

from concurrent.futures import ThreadPoolExecutor

import pytest

torch = pytest.importorskip("torch")

from torch_device import GPU, beside_float64, device, samples_of  # noqa: E402, F401

from rooftile.torch import linear, matmul  # noqa: E402

# ruff: noqa: F811  (the fixture is imported)
FUNCTIONS = {"nn.functional.linear": linear, "matmul": matmul}
F = torch.nn.functional


@pytest.fixture
def normal(device):
    torch.manual_seed(0)
    return lambda *shape, grad=True: torch.randn(
        shape, device=device, dtype=torch.bfloat16, requires_grad=grad
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_pytorchs_own_samples_pass_with_gradients(device, name, dtype):
    theirs, samples = samples_of(name, device, dtype)
    for inputs, _ in samples:
        beside_float64(FUNCTIONS[name], theirs, *inputs, tolerance=2 * torch.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("ours", "theirs", "shapes"),
    [(linear, F.linear, [(2, 5, 12), (7, 12), (7,)]), (matmul, torch.matmul, [(2, 5, 9), (9, 3)])],
)
def test_fp32_keeps_its_accuracy_with_gradients(device, ours, theirs, shapes):
    if device == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the FP32 GEMM needs Hopper")
    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    beside_float64(ours, theirs, *inputs, tolerance=2**-21)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (lambda x: x[0], lambda x: x[0].T),
        (lambda x: x[0].T, lambda x: x[1, :, 1:]),
        (lambda x: x[:, -1:], lambda x: x[0, :, ::2]),
        (lambda x: x[0, 3:, 1:], lambda x: x[:, 1:]),
        (lambda x: x.transpose(0, 1)[:, None], lambda x: x),
        (lambda x: x[0, :1, :1].expand(5, 72), lambda x: x[:1].expand(3, -1, -1)),
        (lambda x: x[0]._neg_view(), lambda x: x[0]),
        (lambda x: x[:, :, :0], lambda x: x[0, :0]),
    ],
)
@pytest.mark.parametrize("grad", [True, False])
def test_views_need_no_care(normal, left, right, grad):
    a = left(normal(2, 72, 72, grad=grad))
    b = right(normal(2, 72, 72, grad=grad))
    beside_float64(matmul, torch.matmul, a, b, tolerance=2**-6)


@pytest.mark.parametrize(
    ("weight", "bias"), [((9, 7), (9,)), ((9, 7), ()), ((9, 7), (1, 9)), ((7,), ())], ids=str
)
def test_linear_takes_each_shape_of_weight_and_bias(normal, weight, bias):
    def reference(x, w, b):
        return F.linear(x, w) + b

    inputs = normal(2, 3, 4, 7), normal(*weight), normal(*bias)
    beside_float64(linear, reference, *inputs, tolerance=2**-6)
    linear(*inputs).relu_().sum().backward()


def test_opcheck(normal):
    for x in (normal(5, 8), normal(2, 1, 5, 8), normal(8)):
        torch.library.opcheck(torch.ops.rooftile.linear, (x, normal(3, 8), normal(3)))
        torch.library.opcheck(torch.ops.rooftile.linear, (x, normal(3, 8)))
        torch.library.opcheck(torch.ops.rooftile.matmul, (x, normal(4, 8, 3)))


def test_a_gradient_has_a_gradient(normal):
    def penalty(function):
        def of(x, w):
            (slope,) = torch.autograd.grad(function(x, w).square().sum(), x, create_graph=True)
            return slope

        return of

    beside_float64(penalty(linear), penalty(F.linear), normal(4, 8), normal(3, 8), tolerance=2**-5)


@pytest.mark.parametrize("compiled", [False, True])
def test_an_mlp_trains_to_the_same_loss_under_autocast(device, compiled):
    def losses(layer):
        torch.manual_seed(0)
        first = torch.nn.Linear(8, 16).to(device)
        second = torch.nn.Linear(16, 4).to(device)
        x = torch.randn(24, 8, device=device)
        optimiser = torch.optim.SGD([*first.parameters(), *second.parameters()], 0.3)

        def loss(x):
            with torch.autocast(device, torch.bfloat16):
                y = layer(layer(x, first.weight, first.bias).relu(), second.weight, second.bias)
            return F.mse_loss(y.float(), x[:, :4].abs())

        if compiled:
            backend = "inductor" if device == "cuda" else "aot_eager"
            loss = torch.compile(loss, fullgraph=True, dynamic=True, backend=backend)
        for _ in range(30):
            optimiser.zero_grad()
            value = loss(x)
            value.backward()
            optimiser.step()
            yield value.item()

    ours = list(losses(linear))
    theirs = list(losses(F.linear))
    assert ours[-1] < ours[0] / 3
    assert ours == pytest.approx(theirs, rel=0.02)


def test_out_is_resized_and_counts_as_a_change_in_place(normal):
    a = normal(4, 4, grad=False)
    out = normal(0, grad=False)
    scale = normal()
    assert matmul(a, a, out=out) is out
    assert torch.equal(out, matmul(a, a))
    saved_it = (out * scale).sum()
    matmul(a, a, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved_it.backward()


def test_what_cannot_be_done_is_named(normal):
    x = normal(4, 4)
    for attempt, message in (
        (lambda: linear(x.double(), x.double()), "and float32, not torch.float64"),
        (lambda: linear(x, x.half()), "weight is torch.float16"),
        (lambda: linear(x, x, x), r"bias must be .*\[4\]"),
        (lambda: linear(x, x[:, :3]), r"weight \(N, K\)"),
        (lambda: matmul(x, x[:3]), "cannot multiply"),
        (lambda: matmul(x, x, out=x.detach()), "no gradient"),
        (
            lambda: torch.func.jvp(lambda y: linear(y, y), (x.detach(),), (x.detach(),)),
            "forward-mode",
        ),
    ):
        with pytest.raises(RuntimeError, match=message):
            attempt()


def test_tracers_and_the_meta_device_see_the_operator(normal):
    from torch.fx.experimental.proxy_tensor import make_fx

    x = normal(4, 4, grad=False)
    assert "rooftile.linear" in make_fx(lambda y: linear(y, y))(x).code
    assert matmul(x.to("meta")[None], x.to("meta")[0]).shape == (1, 4)
    torch.testing.assert_close(torch.vmap(matmul)(x, x), (x.float() ** 2).sum(1).bfloat16())


@pytest.mark.parametrize("device", [GPU], indirect=True)
def test_a_graph_replays_after_other_threads_streams_and_ten_thousand_shapes(normal):
    x = normal(257, 67, grad=False)
    w = normal(1031, 67, grad=False)
    linear(x, w)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = linear(x, w)
    rows = normal(10_000, 67, grad=False)
    before = torch.cuda.memory_allocated()

    def work(first):
        with torch.cuda.stream(torch.cuda.Stream()):
            for m in range(first, 10_001, 4):
                linear(rows[:m], w[:24])

    torch.cuda.synchronize()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 5)))
    assert torch.cuda.memory_allocated() == before
    assert torch.cuda.memory_reserved() < 512 << 20
    x.normal_()
    graph.replay()
    assert torch.equal(result, linear(x, w))
