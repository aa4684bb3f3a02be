"""rooftile.torch's attention, beside PyTorch's own."""

import pytest

torch = pytest.importorskip("torch")

from torch_device import beside_float64, device  # noqa: E402, F401

from rooftile.torch import replay  # noqa: E402
from rooftile.torch import scaled_dot_product_attention as attention  # noqa: E402

# ruff: noqa: F811  (the fixture is imported)
THEIRS = torch.nn.functional.scaled_dot_product_attention


@pytest.fixture
def normal(device):
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape, device=device, dtype=torch.bfloat16).requires_grad_()


@pytest.mark.parametrize(
    ("q", "k", "v", "options"),
    [
        ((2, 4, 5, 64), (2, 4, 70, 64), (2, 4, 70, 64), {}),
        ((1, 4, 50, 64), (1, 2, 70, 64), (1, 2, 70, 64), {"is_causal": True, "enable_gqa": True}),
        ((1, 6, 3, 16), (1, 2, 9, 16), (1, 3, 9, 16), {"enable_gqa": True}),
        ((2, 1, 3, 5, 8), (4, 1, 6, 8), (6, 8), {"scale": -0.5}),
        ((3, 5, 7), (3, 4, 7), (3, 4, 18), {"is_causal": True}),
        ((5, 24), (9, 24), (9, 8), {"scale": 0.0}),
        ((0, 2, 5, 8), (0, 2, 5, 8), (0, 2, 5, 8), {}),
        ((1, 2, 5, 8), (1, 2, 0, 8), (1, 2, 0, 8), {}),
    ],
)
def test_it_means_what_pytorchs_does(normal, q, k, v, options):
    beside_float64(
        attention, THEIRS, normal(*q), normal(*k), normal(*v), tolerance=2**-6, **options
    )


def test_views_of_one_projection_and_misaligned_ones(normal):
    q, k, v = normal(2, 6, 3, 2, 33)[..., 1:].permute(2, 0, 3, 1, 4)
    beside_float64(attention, THEIRS, q, k, v, tolerance=2**-6)
    q, k, v = normal(2, 6, 3, 2, 32).permute(2, 0, 3, 1, 4)
    beside_float64(attention, THEIRS, q, k, v, tolerance=2**-6)
    assert attention(q, k, v).transpose(1, 2).is_contiguous()


def test_it_is_an_operator_that_compiles(normal):
    q = normal(2, 4, 5, 16)
    k = normal(2, 2, 9, 16)
    torch.library.opcheck(
        torch.ops.rooftile.scaled_dot_product_attention, (q, k, k, True, None, True)
    )
    compiled = torch.compile(attention, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(q, k, k, enable_gqa=True), attention(q, k, k, enable_gqa=True))


def test_the_gradient_follows_use_deterministic_algorithms(normal, monkeypatch):
    x = normal(1, 1, 4, 8)
    names = []
    load = replay.kernel

    def noting(name, problem):
        names.append(name)
        return load(name, problem)

    monkeypatch.setattr(replay, "kernel", noting)
    for mode in (True, False):
        torch.use_deterministic_algorithms(mode)
        attention(x, x, x).sum().backward()
    assert names[1::2] == ["attention/deterministic", "attention/auto"]


def test_what_cannot_be_done_is_named(normal):
    x = normal(1, 4, 4, 8)
    for attempt, message in (
        (lambda: attention(x, x, x, x[..., :4]), "no attn_mask"),
        (lambda: attention(x, x, x, dropout_p=0.1), "no dropout"),
        (lambda: attention(x, x[:, :2], x[:, :2]), "broadcast"),
        (lambda: attention(x, x, normal(1, 4, 4, 264)), "up to 256, not 264"),
        (lambda: attention(x, x, normal(1, 4, 4, 136)).sum().backward(), "up to 128, not 136"),
    ):
        with pytest.raises(RuntimeError, match=message):
            attempt()


@pytest.mark.gpu
@pytest.mark.xdist_group("gpu")
def test_a_small_transformer_trains_to_the_same_loss_as_with_pytorchs():
    def last_losses(attend):
        torch.manual_seed(0)
        layers = [torch.nn.Embedding(64, 256), torch.nn.Linear(256, 768), torch.nn.Linear(256, 64)]
        model = torch.nn.ModuleList(layers).cuda()
        embed, project, head = model
        optimiser = torch.optim.Adam(model.parameters(), 1e-3)
        losses = []
        for _ in range(200):
            # Each sequence keeps to a few tokens, which only attention can find out.
            tokens = (torch.randint(64, (16, 1)) + 7 * torch.randint(4, (16, 201))).cuda() % 64
            with torch.autocast("cuda", torch.bfloat16):
                x = embed(tokens[:, :-1])
                q, k, v = project(x).unflatten(2, (3, 4, 64)).permute(2, 0, 3, 1, 4)
                logits = head(x + attend(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
            losses.append(torch.nn.functional.cross_entropy(logits.float().mT, tokens[:, 1:]))
            optimiser.zero_grad()
            losses[-1].backward()
            optimiser.step()
        return torch.stack(losses[-20:]).mean().item()

    # Without the other tokens, the least loss is about 1.8.
    assert 1.75 > last_losses(attention) == pytest.approx(last_losses(THEIRS), rel=0.01)
