"""How a sweep is spread over the SMs: into how many pieces, and with how many warpgroups in a block.

Cutting a sequence shortens its chain of chunks, but all pieces save the last are then swept twice. The costs
below are microseconds, fitted to the launches' times on an H100 with 32 value heads of 128.
"""

from typing import NamedTuple

from rooftile.spec import ceil_div
from rooftile.spec.symbols import cached_choice

PANEL = 64
MOST_PIECES = 32
# For one chunk of heads of 128, by the consumer warpgroups in a block. One alone waits for its own GEMMs,
# and two keep the tensor cores busy.
_FULL_STEP = {1: 1.03, 2: 1.58}
_SUMMARY_STEP = {1: 0.72, 2: 1.1}
# What HBM gives each SM when all of them read.
_BYTES_PER_MICROSECOND = 22_000
_FULL_BYTES = 65 << 10
_SUMMARY_BYTES = 33 << 10
# To start a block and move its state.
_BLOCK = 4
# To join one more piece, for each state of 128 x 128. The least is an estimate of the latency.
_JOIN = 0.3
_LEAST_JOIN = 2.5
# To prepare one chunk of one head on an SM. It is an estimate from the bytes.
_PREPARE = 1.7


class Schedule(NamedTuple):
    """If `overlaps`, the sweeps run beside the launch that prepares their chunks, on the SMs that it leaves."""

    pieces: int
    consumers: int
    summary_consumers: int
    overlaps: bool


class Sweep(NamedTuple):
    """`states` counts the heads of all sequences, and `chunks` is a sequence's mean number."""

    states: int
    chunks: int
    head_size: int
    sm_count: int
    may_overlap: bool

    def blocks(self, pieces: int, consumers: int, *, summarises: bool) -> int:
        """A summary has as many columns again for its transition, and the last piece needs none."""
        matrices = 2 * (pieces - 1) if summarises else pieces
        return self.states * matrices * (self.head_size // PANEL // consumers)

    def idle_sms(self, consumers: int) -> int:
        """Beside a sweep that is not cut."""
        return self.sm_count - self.blocks(1, consumers, summarises=False)

    def overlaps(self, pieces: int, consumers: int) -> bool:
        """Pieces must wait for their summaries."""
        return self.may_overlap and pieces == 1 and 2 * self.idle_sms(consumers) >= self.sm_count

    def fastest(self, pieces: int, *, summarises: bool) -> tuple[float, int]:
        """The time of one launch, and its consumers."""
        steps = ceil_div(self.chunks, pieces)
        share = self.head_size / 128
        chunk_bytes = (_SUMMARY_BYTES if summarises else _FULL_BYTES) * share
        traffic = self.states * steps * (pieces - summarises) * chunk_bytes
        choices = []
        for consumers in range(1, self.head_size // PANEL + 1):
            blocks = self.blocks(pieces, consumers, summarises=summarises)
            step = (_SUMMARY_STEP if summarises else _FULL_STEP)[consumers]
            block = _BLOCK + steps * step * (1 + share) / 2
            choices.append((ceil_div(blocks, self.sm_count) * block, consumers))
        time, consumers = min(choices)
        return max(time, traffic / _BYTES_PER_MICROSECOND / self.sm_count), consumers

    def time(self, pieces: int) -> float:
        one_join = max(_LEAST_JOIN, _JOIN * self.states * (self.head_size / 128) ** 3)
        joining = max(0, pieces - 2) * one_join
        summary, _ = self.fastest(pieces, summarises=True)
        full, consumers = self.fastest(pieces, summarises=False)
        preparing = self.states * self.chunks * _PREPARE
        if self.overlaps(pieces, consumers):
            return max(full, preparing / self.idle_sms(consumers))
        return preparing / self.sm_count + summary + joining + full


@cached_choice(4096)
def schedule(
    states: int,
    chunks: int,
    head_size: int,
    sm_count: int,
    may_overlap: bool,
    pieces: int,
    consumers: int,
) -> Schedule:
    """For that Sweep. It chooses `pieces` and `consumers` where they are 0."""
    sweep = Sweep(states, chunks, head_size, sm_count, may_overlap)
    most = max(1, min(MOST_PIECES, chunks, sm_count // states))
    pieces = pieces or min(range(1, most + 1), key=sweep.time)
    consumers = min(consumers, head_size // PANEL)
    summary_consumers = consumers or sweep.fastest(pieces, summarises=True)[1]
    consumers = consumers or sweep.fastest(pieces, summarises=False)[1]
    return Schedule(pieces, consumers, summary_consumers, sweep.overlaps(pieces, consumers))
