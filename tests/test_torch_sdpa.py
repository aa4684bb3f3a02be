"""How `scaled_dot_product_attention` turns PyTorch's arguments into attention's problems."""

import pytest

torch = pytest.importorskip("torch")

from torch_device import answering_device, beside_float64, launches, samples_of  # noqa: E402, F401

from rooftile.runtime.loaded import Loaded  # noqa: E402
from rooftile.torch import attention_operators  # noqa: E402
from rooftile.torch import scaled_dot_product_attention as attention  # noqa: E402

# ruff: noqa: F811  (the fixture is imported)
THEIRS = torch.nn.functional.scaled_dot_product_attention


@pytest.fixture
def normal(device):
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape, device=device, dtype=torch.bfloat16).requires_grad_()


@pytest.fixture
def given(monkeypatch, launches):
    """The named operands of each launch."""
    calls = []
    invoke = Loaded.invoke

    def note(self, positional, named):
        calls.append(dict(named))
        return invoke(self, positional, named)

    monkeypatch.setattr(Loaded, "invoke", note)
    return calls


def in_plain_steps(q, k, v, attn_mask=None, is_causal=False, **options):
    """PyTorch's back ends differ on which masks they take, and its plainest takes only one of the two."""
    if is_causal and attn_mask is not None:
        seen = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool, device=q.device).tril()
        attn_mask = attn_mask.where(seen, False if attn_mask.dtype == torch.bool else -torch.inf)
        is_causal = False
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return THEIRS(q, k, v, attn_mask, is_causal=is_causal, **options)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_pytorchs_own_samples_pass_but_for_dropout(device, dtype):
    theirs, samples = samples_of("nn.functional.scaled_dot_product_attention", device, dtype)
    masks = 0
    for inputs, options in samples:
        if options.get("dropout_p"):
            with pytest.raises(NotImplementedError, match="no dropout"):
                attention(*inputs, **options)
            continue
        if options.get("attn_mask") is not None:
            options["attn_mask"] = options["attn_mask"].detach()
            masks += 1
        # Elements of up to 9 give one key a whole row. Its dq and dk are then differences of large terms,
        # of which one comes from the rounded output.
        tolerance = 4 * torch.finfo(dtype).eps
        beside_float64(attention, theirs, *inputs, tolerance=tolerance, least=9, **options)
    assert masks


@pytest.mark.parametrize("kind", [torch.bool, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize(
    ("leading", "shape", "options"),
    [
        ((2, 4), (2, 4, 5, 9), {}),
        ((2, 4), (2, 1, 1, 9), {"is_causal": True}),
        ((2, 4), (4, 5, 1), {"scale": -0.3}),
        ((2, 4), (5, 9), {}),
        ((4,), (4, 1, 9), {}),
        ((), (5, 9), {}),
        ((2, 3, 4), (4, 5, 9), {}),
        ((2, 3, 4), (3, 1, 5, 9), {}),
        ((2, 3, 2, 4), (2, 1, 2, 1, 5, 9), {}),
        ((0, 3, 4), (3, 1, 5, 9), {}),
    ],
)
def test_a_mask_broadcasts_as_pytorchs_and_is_never_copied(
    normal, given, launches, leading, shape, options, kind
):
    mask = normal(*shape).detach()
    mask = mask > -0.5 if kind == torch.bool else mask.where(mask > -0.5, -torch.inf).to(kind)
    tensors = normal(*leading, 5, 64), normal(*leading, 9, 64), normal(*leading, 9, 64)
    beside_float64(attention, in_plain_steps, *tensors, mask, tolerance=2**-6, **options)
    storages = {each["mask"].untyped_storage().data_ptr() for each in given}
    assert storages == ({mask.untyped_storage().data_ptr()} if launches else set())


def test_a_row_under_the_types_minimum_has_the_gradient_of_its_mean(normal, device):
    mask = torch.zeros(5, 9, device=device, dtype=torch.bfloat16)
    mask[2] = torch.finfo(torch.bfloat16).min
    tensors = normal(1, 2, 5, 64), normal(1, 2, 9, 64), normal(1, 2, 9, 64)
    beside_float64(attention, in_plain_steps, *tensors, mask, tolerance=2**-6)


def test_autocast_casts_a_mask_without_expanding_it(normal, device, given):
    x = normal(2, 3, 9, 64).float()
    mask = torch.randn(9, device=device).expand(2, 3, 9, 9)
    with torch.autocast(device, torch.bfloat16):
        out = attention(x, x, x, mask)
    assert (given[0]["mask"].dtype, given[0]["mask"].numel()) == (torch.bfloat16, 9)
    assert torch.equal(out, attention(*[x.bfloat16()] * 3, mask.bfloat16()))


@pytest.mark.parametrize(("head", "v_head"), [(192, 128), (256, 256)])
def test_large_and_unequal_heads_are_not_copied(normal, given, head, v_head):
    tensors = normal(1, 2, 40, head), normal(1, 2, 9, head), normal(1, 2, 9, v_head)
    beside_float64(attention, THEIRS, *tensors, tolerance=2**-6)
    assert [each["v"].data_ptr() for each in given] == [tensors[2].data_ptr()] * 2


@pytest.mark.parametrize("kind", [None, torch.bool, torch.bfloat16], ids=str)
def test_it_is_an_operator_that_compiles(normal, kind):
    q = normal(2, 4, 5, 64)
    k = normal(2, 2, 9, 64)
    mask = kind and normal(2, 1, 1, 9).detach().relu().to(kind)
    tensors = (q, k, k, mask, None, None, None, None)
    options = ("attention", "grouped", True, "top_left", None, None, None, None)
    torch.library.opcheck(torch.ops.rooftile.attention, (*tensors, *options))
    torch.compiler.reset()
    compiled = torch.compile(attention, fullgraph=True, backend="aot_eager", dynamic=True)
    results = [each(q, k, k, mask, enable_gqa=True) for each in (compiled, attention)]
    assert torch.equal(*results)


def test_what_cannot_be_done_is_named_in_the_forward_call(normal):
    x = normal(1, 4, 4, 8)
    mask = x.detach()[..., :4]
    for attempt, message in (
        (lambda: attention(x, x, x, x[..., :4]), "no gradient for a mask"),
        (lambda: attention(*[x.detach()] * 3, x[..., :4]), "no gradient for a mask"),
        (lambda: attention(x, x, x, mask.half()), "mask must be bool, float32 or torch.bfloat16"),
        (lambda: attention(x, x, x, mask[..., :3]), r"mask \(1, 4, 4, 3\) does not broadcast"),
        (lambda: attention(x, x, x, mask[None]), "does not broadcast"),
        (lambda: attention(x, x, x, dropout_p=0.1), "no dropout"),
        (lambda: attention(x, x[:, :2], x[:, :2]), "broadcast"),
        (lambda: attention(x, x, normal(1, 4, 4, 264)), "up to 256, not 264"),
    ):
        with pytest.raises(RuntimeError, match=message):
            attempt()
    with torch.no_grad():
        assert torch.equal(attention(x, x, x, x[..., :4]), attention(x, x, x, mask))


def test_a_gradient_before_hopper_is_refused_in_the_forward_call(normal, monkeypatch):
    monkeypatch.setattr(attention_operators, "_capability", lambda _: (8, 0))
    x = normal(1, 1, 4, 64)
    torch.compiler.reset()
    for function in (attention, torch.compile(attention, fullgraph=True, backend="aot_eager")):
        with pytest.raises(RuntimeError, match="only on Hopper, not on sm_80"):
            function(x, x, x)
        with torch.no_grad():
            assert function(x, x, x).shape == x.shape
