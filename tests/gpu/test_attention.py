"""Attention's emulated cases, and every variant that its rule chooses on the probes."""

import pytest
from attention_cases import CASES, PROBLEMS, planned, rule

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]


def test_the_emulated_cases_pass_here_too(device, faults):
    assert faults({name: planned(name, device.description.hardware) for name in CASES}) == {}


def test_the_rule_passes_every_probe(device, faults):
    hardware = device.description.hardware
    entries = {
        (name, number): (problem, case, rule.plan(rule.auto, problem, case, hardware))
        for name, problem in PROBLEMS.items()
        for number, case in enumerate(problem.probe_cases("full"))
    }
    assert faults(entries) == {}
