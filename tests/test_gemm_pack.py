"""The GEMM's copy on the emulator, which faults if it reads outside the source's own elements."""

import numpy as np
import pytest
from emulator.device import Emulated

from rooftile.formats import storage
from rooftile.parts.gemm.launches import pack
from rooftile.parts.gemm.views import View
from rooftile.spec import Tensor

pytestmark = pytest.mark.usefixtures("toolchain")

GUARD = 64


def laid_out(rng, dtype, shape, padding, offset):
    """Random bytes, a view of them that starts `offset` elements past alignment, and its View."""
    size = storage(dtype).itemsize
    _, rows, columns = shape
    pitch = columns + padding
    tensor = Tensor(dtype, shape, strides=(rows * pitch, pitch, 1), offset=offset)
    memory = rng.integers(0, 256, (tensor.span + 2 * GUARD) * size + 16, "u1")
    start = -memory.ctypes.data % 16 + (GUARD // 2 + offset) * size
    strides = [stride * size for stride in tensor.element_strides]
    return memory, np.ndarray(shape, f"u{size}", memory, start, strides), tensor


@pytest.mark.parametrize("dtype", ["s8", "bf16", "f32"])
@pytest.mark.parametrize("columns", [3, 32, 77, 290])
def test_a_copy_between_any_alignments_changes_only_the_destination(dtype, columns):
    rng = np.random.default_rng(columns)
    device = Emulated()
    shape = (2, 17, columns)
    for offsets in [(0, 0), (1, 0), (0, 3), *rng.integers(0, 16, (3, 2)).tolist()]:
        paddings = [rng.integers(3) if offset else -columns % 16 for offset in offsets]
        _, source, of_source = laid_out(rng, dtype, shape, int(paddings[0]), offsets[0])
        memory, out, of_out = laid_out(rng, dtype, shape, int(paddings[1]), offsets[1])
        before = memory.copy()
        overwritten = out.copy()
        launch = pack(View.of("a", of_source), View.of("out", of_out))
        (params,) = launch.arguments
        assert bool(dict(params.leaves)["vectors.threads"]) == (columns > 3)
        device.bind([launch], {"a": source, "out": out})()
        assert (out == source).all()
        out[...] = overwritten
        assert (memory == before).all()
