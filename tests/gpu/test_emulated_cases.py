"""The cases that the emulator runs in CI, on real hardware."""

import importlib

import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]


@pytest.mark.parametrize(
    "name", ["memory_bound", "grouped", "sparse", "conv", "gemv", "fp32", "delta"]
)
def test_the_emulated_cases_pass_here_too(device, faults, name):
    module, hardware = importlib.import_module(f"{name}_cases"), device.description.hardware
    assert faults({case: module.planned(case, hardware) for case in module.CASES}) == {}
