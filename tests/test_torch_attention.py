"""rooftile.torch's attention on the kernels themselves, beside PyTorch's own."""

import pytest

torch = pytest.importorskip("torch")

from torch_device import beside_float64, device, launches  # noqa: E402, F401

from rooftile.runtime.loaded import Loaded  # noqa: E402
from rooftile.torch import (  # noqa: E402
    flash_attn_func,
    flash_attn_varlen_func,
    flash_attn_with_kvcache,
)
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


@pytest.mark.parametrize("kind", [torch.bool, torch.bfloat16], ids=str)
def test_a_mask_of_the_keys_reaches_the_kernels_and_is_replayed(normal, device, monkeypatch, kind):
    for is_replayed in (False, True):
        if is_replayed:
            monkeypatch.delattr(Loaded, "invoke")
        mask = torch.randn(2, 1, 1, 70, device=device)
        mask = mask > 0 if kind == torch.bool else mask.to(kind)
        tensors = normal(2, 2, 40, 64), normal(2, 2, 70, 64), normal(2, 2, 70, 64)
        beside_float64(attention, THEIRS, *tensors, mask.expand(2, 2, 40, 70), tolerance=2**-6)


def test_tokens_outside_the_packed_sequences_may_be_nan(normal, device):
    x = normal(90, 1, 64).detach()
    x[:3] = x[80:] = torch.nan
    starts = torch.tensor([3, 50, 80], dtype=torch.int32, device=device)
    out = flash_attn_varlen_func(x.requires_grad_(), x, x, starts, starts, 47, 47, causal=True)
    (grad,) = torch.autograd.grad(out, x, x.detach())
    own = x.detach()[None, 50:80].requires_grad_()
    alone = flash_attn_func(own, own, own, causal=True)
    torch.testing.assert_close(out[50:80], alone[0])
    (own_grad,) = torch.autograd.grad(alone, own, own.detach())
    torch.testing.assert_close(grad[50:80], own_grad[0], rtol=0.02, atol=0.02)
    for each in (out, grad):
        assert not each[:3].any() and not each[80:].any()


@torch.no_grad()
def test_a_row_of_the_cache_serves_as_a_page(normal, device):
    q = normal(2, 1, 2, 64)
    k, v = normal(2, 3, 48, 1, 64)
    rows, lengths = torch.tensor([[2, 0], [40, 7]], dtype=torch.int32, device=device)
    out = flash_attn_with_kvcache(q, k, v, cache_seqlens=lengths, cache_batch_idx=rows)
    for own, query, row, length in zip(out, q, rows, lengths, strict=True):
        exact = THEIRS(query[0].double(), k[row, :length, 0].double(), v[row, :length, 0].double())
        torch.testing.assert_close(own[0].double(), exact, rtol=0.01, atol=0.01)


def test_the_gradient_follows_use_deterministic_algorithms(normal, launches):
    x = normal(1, 1, 4, 8)
    for mode in (True, False):
        torch.use_deterministic_algorithms(mode)
        attention(x, x, x).sum().backward()
    assert [kernel.name for kernel in launches[1::2]] == ["deterministic", "auto"]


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
