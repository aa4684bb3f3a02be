"""What is done for a card with little memory, and for Blackwell's small descriptors."""

import tracemalloc

import pytest
from standin import StandIn

from rooftile.formats import CHUNK
from rooftile.gpu.descriptors import mended
from rooftile.measure.cases import array_bytes, probed_cases, timed_cases
from rooftile.measure.check.checker import CaseChecker
from rooftile.measure.timing.sampler import DRAWS
from rooftile.spec import TensorMap

GIB = 1 << 30


def test_quick_probes_few_cases_in_every_family_but_for_small_ones(catalogue):
    for family in catalogue.families:
        problems = {e.kernel.problem for e in catalogue.lineup(family).entrants}
        cases = [(p, case) for p in problems for case in probed_cases(p, "quick", None)]
        own = [
            case
            for problem, case in cases
            if case in problem.probe_cases("quick") or array_bytes(problem, case) > 32 << 20
        ]
        assert len(own) <= 150, family
        assert len(cases) <= 600, family


def test_quick_has_room_in_6_gib_and_its_bandwidth_cases_stay_past_l2(catalogue):
    for family in catalogue.families:
        for problem in {e.kernel.problem for e in catalogue.lineup(family).entrants}:
            for case in probed_cases(problem, "quick", None, 6 * GIB):
                assert array_bytes(problem, case) <= 0.75 * GIB, (problem.name, case)
    for name in ("copy", "read", "write", "scan_f16", "scale_add_f16"):
        problem = catalogue.problems()[name]
        largest = max(map(problem.bytes, timed_cases(problem, "cold", "quick", None, 6 * GIB)))
        assert largest >= GIB / 16


@pytest.mark.parametrize(
    ("name", "small"),
    [("scan_f16", {"segments": 1024, "length": 256}), ("scale_add_f16", {"n": 1 << 18})],
)
def test_timing_has_room_for_its_answers_and_their_temporaries(catalogue, name, small):
    problem = catalogue.problems()[name]
    checker = CaseChecker(StandIn(), problem, small)
    arrays = array_bytes(problem, small)
    tracemalloc.start()
    draw = checker.draw("random", 0)
    kept, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    # Its own buffers, and the limit's buffers and inputs.
    factor = DRAWS * kept / arrays + 3.5
    temporary = (most - kept) / draw.answers["out"].expected.size
    for case in timed_cases(problem, "cold", "quick", None, 6 * GIB):
        chunk = min(CHUNK, problem.tensors(case)["out"].size)
        assert factor * array_bytes(problem, case) + temporary * chunk < 6 * GIB


def test_a_large_card_and_a_users_own_cases_are_left_alone(catalogue):
    for problem in catalogue.problems().values():
        assert timed_cases(problem, "cold", "full", None, 79 * GIB) == [*problem.cold_cases("full")]
    own = [{"bytes": 4 * GIB}]
    assert timed_cases(catalogue.problems()["copy"], "cold", "full", {"copy": own}, GIB) == own


@pytest.mark.parametrize(
    ("rows", "major", "driver", "tenth_byte"),
    [
        (1023, 10, 13010, 0xDF),
        (1023, 12, 13000, 0xDF),
        (1024, 10, 13010, 0xFF),
        (8, 9, 13000, 0xFF),
        (8, 10, 13020, 0xFF),
    ],
)
def test_only_blackwells_small_descriptors_lose_a_bit(rows, major, driver, tenth_byte):
    result = mended(b"\xff" * 128, TensorMap("a", "f16", (rows, 64), (8, 64)), major, driver)
    assert result == b"\xff" * 10 + bytes([tenth_byte]) + b"\xff" * 117
