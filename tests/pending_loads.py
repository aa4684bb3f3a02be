"""Finds, in sm_90's SASS, a stage that is handed back to TMA while a load from it is still in flight.

An mbarrier's arrival does not wait for the warp's earlier loads from shared memory, and neither does a
TMA copy that the warp starts. Such a load is known to have ended only once an instruction has waited for
its scoreboard, or for that of a later load, or after a memory barrier.
"""

import re
from typing import NamedTuple

_LINE = re.compile(
    r"/\*(?P<address>[0-9a-f]{4,})\*/\s+(?P<guard>@!?U?P\w+)?\s*(?P<text>[^;]*);"
    r"\s+/\* 0x[0-9a-f]{16} \*/\s+/\* 0x(?P<high>[0-9a-f]{16}) \*/"
)
NEVER = "@!PT"
LOADS = ("LDS", "LDSM")
COPIES = ("UTMALDG", "UBLKCP")
HANDOVERS = ("SYNCS.ARRIVE", *COPIES)


class Instruction(NamedTuple):
    address: int
    guard: str | None
    text: str
    # The scoreboard that counts it until its result is written. It has none if this is 7.
    scoreboard: int
    # A bit for each scoreboard that it waits for.
    waits: int

    @property
    def opcode(self):
        return re.split(r"[ .]", self.text)[0]


def instructions(listing):
    """Of one function, as `cuobjdump -sass` prints it."""
    found = []
    for line in _LINE.finditer(listing):
        high = int(line["high"], 16)
        address = int(line["address"], 16)
        text = line["text"].strip()
        found.append(Instruction(address, line["guard"], text, high >> 46 & 7, high >> 52 & 63))
    return found


def _successors(each):
    target = re.search(r"0x([0-9a-f]+)$", each.text)
    jumps = [int(target[1], 16)] if each.opcode in ("BRA", "CALL") else []
    is_conditional = each.guard or "," in each.text
    ends = each.opcode in ("BRA", "EXIT", "RET", "BPT") and not is_conditional
    return jumps if ends else [*jumps, each.address + 16]


def _handovers_during(load, code):
    seen = set()
    # With each place go the scoreboards that would show the load's end. Loads end in order.
    to_visit = [(load.address + 16, 1 << load.scoreboard)]
    while to_visit:
        address, scoreboards = place = to_visit.pop()
        each = code.get(address)
        if each is None or place in seen or each.waits & scoreboards or each.opcode == "MEMBAR":
            continue
        seen.add(place)
        if each.text.startswith(HANDOVERS):
            yield each
        if each.opcode in LOADS and not each.guard:
            scoreboards |= 1 << each.scoreboard
        to_visit += [(following, scoreboards) for following in _successors(each)]


def early_handovers(listing):
    """Pairs of a load and of a handover that some path reaches before that load has ended."""
    code = {each.address: each for each in instructions(listing)}
    if not any(each.opcode in COPIES for each in code.values()):
        return []
    loads = [each for each in code.values() if each.opcode in LOADS and each.guard != NEVER]
    return [(load, each) for load in loads for each in set(_handovers_during(load, code))]
