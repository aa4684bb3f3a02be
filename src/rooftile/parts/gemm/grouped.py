"""The launch of a grouped GEMM, on arrays that may lie in a workspace."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rooftile.formats import storage
from rooftile.parts.gemm.grouped_problem import MATRICES, Grouped
from rooftile.parts.gemm.hopper import GATE_GROUP, GemmConfig
from rooftile.parts.gemm.launches import MOST_STREAMED_LINES
from rooftile.parts.gemm.tiling import TILINGS, Tiling
from rooftile.spec import (
    OUTPUT,
    Case,
    Function,
    Hardware,
    Launch,
    Plan,
    Pointer,
    Struct,
    Tensor,
    TensorMap,
    Unsupported,
    ceil_div,
)
from rooftile.spec.variants import VECTOR_BYTES, variant

FINISH = Path(__file__).with_name("finish_groups.cu")
FINISH_THREADS = 512
FINISH_GROUPS = variant("finish_groups", FINISH, "EXIT", ("sm_90a",), THREADS=FINISH_THREADS)
MOST_GROUPS = 512
WIDTHS = (128, 256)
LONGEST = 2**30
LEAST_MULTICAST_ROWS = 1024


class Placed(NamedTuple):
    """An array, and where it starts."""

    pointer: Pointer
    tensor: Tensor

    def map(
        self,
        shape: Sequence[int],
        strides: Sequence[int],
        box: Sequence[int],
        shift: int = 0,
        fetched: int = 128,
    ) -> TensorMap:
        """`shift` moves its start, in elements."""
        dtype = self.tensor.dtype
        start = self.pointer.offset_bytes + shift * storage(dtype).itemsize
        return TensorMap(
            self.pointer.operand,
            dtype,
            tuple(shape),
            tuple(box),
            offset_bytes=start,
            strides=tuple(strides),
            l2_fetch_bytes=fetched,
        )


def objection(hardware: Hardware, groups: int, arrays: Iterable[tuple[str, Tensor]]) -> str | None:
    if hardware.target != "sm_90a":
        return f"needs sm_90a, not {hardware.target}"
    if not 1 <= groups <= MOST_GROUPS:
        return f"there must be from 1 to {MOST_GROUPS} groups"
    for name, each in arrays:
        *outer, inner = each.element_strides
        sizes = (each.offset, each.shape[-1], *outer)
        if not 0 < min(each.shape) <= max(each.shape) <= LONGEST:
            return f"{name}'s sides must be from 1 to {LONGEST:,}"
        if (
            inner != 1
            or not all(outer)
            or any(n * storage(each.dtype).itemsize % 16 for n in sizes)
        ):
            return f"{name}'s rows must be distinct and contiguous, and multiples of 16 bytes; pass a padded copy"
    return None


def tilings(widths: Sequence[int] = WIDTHS) -> list[Tiling]:
    return [each for each in TILINGS if each.tile_n in widths]


class GroupedForm(NamedTuple):
    """What a grouped GEMM's kernel is compiled for, besides its tiles."""

    dtype: str
    out_dtype: str
    k_major: bool = True
    gated: bool = False
    has_groups: bool = True

    def config(self, tiling: Tiling) -> GemmConfig:
        return tiling.config(
            self.dtype,
            self.out_dtype,
            b_major="K" if self.k_major else "MN",
            gated=self.gated,
            # For each group's first tile.
            spare_bytes=4 * (MOST_GROUPS + 4) if self.has_groups else 0,
        )

    def function(self, tiling: Tiling, source: Path, opcode: str = "", **defines: int) -> Function:
        """The kernel has its file's name."""
        most_groups = MOST_GROUPS if self.has_groups else 0
        return self.config(tiling).function(
            source.stem, source, opcode, MOST_GROUPS=most_groups, **defines
        )


@dataclass(frozen=True)
class GroupedGemm:
    """b is groups x N x K, or groups x K x N unless `k_major`. With no `ends` it is one matrix."""

    a: Placed
    b: Placed
    out: Placed
    ends: Pointer | None
    k_major: bool = True
    gated: bool = False

    @property
    def groups(self) -> int:
        return self.b.tensor.shape[0] if self.ends else 1

    def _tiles(self, tiling: Tiling) -> int:
        """If the groups were even, and each but one had a ragged edge."""
        m, n = self.out.tensor.shape
        groups = min(self.groups, self.out.tensor.shape[0])
        rows = ceil_div(m, groups) + (tiling.tile_m // 4 if groups > 1 else 0)
        return groups * tiling.tiles(rows, n * (1 + self.gated))

    def best_tiling(
        self, hardware: Hardware, widths: Sequence[int] = WIDTHS, *, multicast: bool = False
    ) -> Tiling:
        """With `multicast`, a cluster wins a tie if the groups are tall."""
        is_preferred = multicast and self.out.tensor.shape[0] >= LEAST_MULTICAST_ROWS * self.groups
        k_tiles = ceil_div(self.a.tensor.shape[1] * storage(self.a.tensor.dtype).itemsize, 128)

        def rank(tiling: Tiling) -> tuple[float, int]:
            clocks = tiling.clocks(self._tiles(tiling), k_tiles, hardware)
            return clocks, -tiling.cluster if is_preferred else 0

        return min(tilings(widths), key=rank)

    def _b_map(self, config: GemmConfig) -> TensorMap:
        b = self.b.tensor
        m, n = self.out.tensor.shape
        shape = (1, *b.shape)[-3:]
        group_stride = b.element_strides[0]
        pitch = b.element_strides[-2]
        pitch_bytes = pitch * storage(b.dtype).itemsize
        is_streamed = m <= MOST_STREAMED_LINES * self.groups and pitch_bytes % 256 == 0
        fetched = 256 if is_streamed else 128
        if not self.gated:
            return self.b.map(shape, (group_stride, pitch, 1), (1, *config.b_box), fetched=fetched)
        rows, tile_k = config.b_box
        return self.b.map(
            (shape[0], n // GATE_GROUP, 2, GATE_GROUP, shape[2]),
            (group_stride, GATE_GROUP * pitch, n * pitch, pitch, 1),
            (1, rows // (2 * GATE_GROUP), 2, GATE_GROUP, tile_k),
            fetched=fetched,
        )

    def _windows(self, config: GemmConfig) -> TensorMap:
        """C's map, which rooftile/groups.cuh explains."""
        m, n = self.out.tensor.shape
        pitch = self.out.tensor.element_strides[0]
        shape = (m + 1, config.tile_m, n)
        return self.out.map(shape, (pitch, pitch, 1), (1, *config.c_box), -config.tile_m * pitch)

    def launch(
        self,
        hardware: Hardware,
        tiling: Tiling,
        source: Path,
        own: Struct | None = None,
        opcode: str = "",
        **defines: int,
    ) -> Launch:
        """The kernel takes GroupedMatrices, or a struct of `groups` and its `own` members."""
        a = self.a.tensor
        m, n = self.out.tensor.shape
        form = GroupedForm(
            a.dtype, self.out.tensor.dtype, self.k_major, self.gated, self.ends is not None
        )
        config = form.config(tiling)
        function = form.function(tiling, source, opcode, **defines)
        groups = Struct(
            a=self.a.map(a.shape, a.element_strides, config.a_box),
            b=self._b_map(config),
            c=self._windows(config),
            ends=self.ends,
            groups=self.groups,
            m=m,
            n=n,
            k=a.shape[1],
            band_rows=config.band_rows,
        )
        params = Struct(groups=groups) | own if own else groups
        room = hardware.sm_count // tiling.cluster
        clusters = room if self.ends else min(room, self._tiles(tiling))
        return config.launch(function, clusters, params)


def gemm_of(problem: Grouped, case: Case, hardware: Hardware) -> GroupedGemm | Plan | Unsupported:
    """Or the plan, where there is nothing to launch."""
    tensors = problem.tensors(case)
    if not tensors[OUTPUT].size:
        return Plan(())
    matrices = [(name, tensors[name]) for name in MATRICES]
    if reason := objection(hardware, case.get("groups", 1), matrices):
        return Unsupported(reason)
    a, b, out = (Placed(Pointer(name), tensors[name]) for name in MATRICES)
    return GroupedGemm(a, b, out, Pointer("ends") if "ends" in tensors else None, problem.k_major)


def finish_groups(gemm: GroupedGemm, case: Case, hardware: Hardware) -> Launch:
    """It must come straight after the GEMM, which it overlaps."""
    out = gemm.out.tensor
    rows, columns = out.shape
    per_vector = VECTOR_BYTES // storage(out.dtype).itemsize
    params = Struct(
        ends=Pointer("ends"),
        groups=gemm.groups,
        m=rows,
        out=None if case.get("keep_rest") else gemm.out.pointer,
        pitch=out.element_strides[0] // per_vector,
        width=columns // per_vector,
    )
    blocks = min(hardware.sm_count, ceil_div(rows, FINISH_THREADS // 32))
    return Launch(FINISH_GROUPS, (blocks,), (FINISH_THREADS,), (params,), dependent=True)
