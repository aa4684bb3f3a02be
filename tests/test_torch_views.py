"""Writing to views: of one buffer, overlapping, and under torch.compile."""

import pytest

torch = pytest.importorskip("torch")

from torch_device import device  # noqa: E402, F401

import rooftile.torch as ours  # noqa: E402
from rooftile.torch import replay  # noqa: E402

# ruff: noqa: F811  (the fixture is imported)


@pytest.fixture
def normal(device):
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape, device=device, dtype=torch.bfloat16)


def lengths_of(x, length):
    return torch.full(x.shape[:1], length, dtype=torch.int32, device=x.device)


# M, N, K and the buffer's width, with rows that end on a multiple of 16 bytes and rows that do not.
ALIGNED = [(64, 128, 128, 256), (3, 24, 40, 72), (70, 24, 0, 32)]
RAGGED = [(256, 123, 128, 256), (130, 21, 67, 91)]


@pytest.mark.parametrize(("m", "n", "k", "width"), ALIGNED + RAGGED)
def test_a_gemm_may_write_beside_its_input(normal, m, n, k, width):
    gemm = replay.kernel("gemm/auto", "gemm_bf16_batched")
    buffer = normal(m, width).round()
    buffer[:, k:] = torch.nan
    b = normal(n, k).round()
    expected = buffer.clone()
    expected[:, k : k + n] = buffer[:, :k].float() @ b.float().T
    gemm(buffer[:, :k], b, out=buffer[:, k : k + n])
    torch.testing.assert_close(buffer, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("length", [16, 21])
def test_a_row_kernel_may_write_beside_its_input(normal, length):
    buffer = normal(5, 3, length)
    expected = buffer.clone()
    expected[:, 1] = ours.softmax(buffer[:, 0], -1)
    replay.kernel("rows/auto", "softmax_bf16")(buffer[:, 0], out=buffer[:, 1])
    torch.testing.assert_close(buffer, expected)


def test_attention_may_write_between_its_inputs(normal):
    buffer = normal(2, 70, 4, 2, 40)
    q, k, v, out = buffer.unbind(2)
    expected = buffer.clone()
    expected[:, :, 3] = ours.cached_attention(q, k, v, scale=0.25)
    replay.kernel("attention/auto", "attention_fwd_bf16_causal")(q, k, v, 0.25, out=out)
    assert torch.equal(buffer, expected)


def test_keys_and_values_may_be_interleaved(normal):
    x = normal(2, 3, 8, 16)
    arguments = (x, normal(3, 16), normal(3, 16), lengths_of(x, 5))
    kv = normal(2, 7, 2, 2, 16)
    key = kv[:, :, 0].clone()
    value = kv[:, :, 1].clone()
    query = ours.rotary_into_cache(*arguments, key, value)
    assert torch.equal(ours.rotary_into_cache(*arguments, *kv.unbind(2)), query)
    assert torch.equal(kv, torch.stack([key, value], 2))


@pytest.mark.parametrize("is_compiled", [False, True])
def test_caches_that_overlap_are_refused(normal, is_compiled):
    x = normal(2, 3, 8, 16)
    arguments = (x, normal(3, 16), normal(3, 16), lengths_of(x, 5))

    def store(kv):
        return ours.rotary_into_cache(*arguments, kv[:, :, :2], kv[:, :, 1:])

    if is_compiled:
        store = torch.compile(store, fullgraph=True, backend="aot_eager")
    with pytest.raises(ValueError, match="shares memory"):
        store(normal(2, 7, 3, 16))


@pytest.mark.parametrize("strides", [(0, 1), (8, 1), (1, 15)], ids=str)
def test_an_output_that_overlaps_itself_is_refused(normal, strides):
    x = normal(16, 16)
    memory = normal(256)
    before = memory.clone()
    out = memory.as_strided((16, 16), strides)
    for attempt in (
        lambda: replay.kernel("gemm/auto", "gemm_bf16_batched")(x, x, out=out),
        lambda: replay.kernel("rows/auto", "rmsnorm_residual_bf16")(x, out, x[0], 1e-5),
        lambda: ours.matmul(x, x, out=out),
        lambda: ours.rms_norm_residual(x, out, x[0], 1e-5),
    ):
        with pytest.raises((ValueError, RuntimeError), match="overlaps itself"):
            attempt()
    assert torch.equal(memory, before)


def test_matmul_resizes_no_view_over_its_neighbours(normal):
    x = normal(16, 16)
    with pytest.raises(RuntimeError, match="out is a view of the shape"):
        ours.matmul(x, x, out=normal(32, 16)[:8])


@pytest.mark.parametrize("are_views_inputs", [False, True])
def test_compiled_writes_to_views_land_there_at_every_batch_size(normal, are_views_inputs):
    """At the second size Inductor compiles for dynamic shapes, and the views' offsets are symbols."""
    angles = normal(2, 16)
    weight = normal(16)

    def write(x, key, value, residual, out):
        ours.matmul(x[:, 0, 0], angles.T, out=out)
        query = ours.rotary_into_cache(x, angles, angles, lengths_of(x, 3), key, value)
        return query, ours.rms_norm_residual(x[:, 0, 0], residual, weight, 1e-5)

    def step(x, caches, residuals, outs, write=write):
        return write(x, caches[1, 0], caches[1, 1], residuals[1], outs[:, 1])

    compiled = torch.compile(write if are_views_inputs else step, fullgraph=True)
    for batch in (2, 3, 4):
        x = normal(batch, 2, 4, 16)
        buffers = [normal(3, 2, batch, 7, 1, 16), normal(3, batch, 16), normal(batch, 3, 2)]
        expected_buffers = [each.clone() for each in buffers]
        expected = step(x, *expected_buffers)
        results = step(x, *buffers, compiled) if are_views_inputs else compiled(x, *buffers)
        torch.testing.assert_close(results, expected)
        torch.testing.assert_close(buffers, expected_buffers, rtol=0, atol=0)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("operator", ["rotary_into_cache", "rms_norm_residual", "matmul"])
def test_compiled_writes_follow_interleaved_inputs_from_layer_to_layer(normal, operator, dynamic):
    x = normal(2, 2, 4, 16)
    angles = normal(2, 16)

    def write(first, second):
        if operator == "rotary_into_cache":
            ours.rotary_into_cache(x, angles, angles, lengths_of(x, 2), first, second)
        elif operator == "rms_norm_residual":
            ours.rms_norm_residual(x[:, :, :1], first, angles[0], 1e-5)
        else:
            ours.matmul(x[:, :, :1, :2], angles, out=first)
        return second + 1

    torch.compiler.reset()
    compiled = torch.compile(write, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    layers = normal(3, 2, 2, 2, 1, 16)
    expected_layers = layers.clone()
    for layer in (1, 2, 0):
        expected = write(*expected_layers[layer].unbind(2))
        torch.testing.assert_close(compiled(*layers[layer].unbind(2)), expected)
        torch.testing.assert_close(layers, expected_layers)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@pytest.mark.parametrize("length", [1, 8])
def test_a_compiled_write_outside_the_cache_is_an_error(normal, length):
    """On a GPU it is a failed assertion, which would end the other tests too."""
    x = normal(2, 2, 4, 16)
    caches = (normal(2, 7, 1, 16), normal(2, 7, 1, 16))
    compiled = torch.compile(ours.rotary_into_cache, fullgraph=True, backend="aot_eager")
    with pytest.raises(RuntimeError, match="outside the cache"):
        compiled(x, normal(2, 16), normal(2, 16), lengths_of(x, length), *caches)
