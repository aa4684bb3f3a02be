"""What the hardware cannot do: a time below this is a fault of measurement."""

from rooftile.gpu.device import Description
from rooftile.settings.datasheets import gpu_facts, gpu_label
from rooftile.spec import Case, Problem


def impossibility(device: Description, problem: Problem, case: Case, seconds: float) -> str | None:
    facts = gpu_facts(gpu_label(device.name))
    # A kernel may use whichever unit is faster, not only the one whose roof judges its problem.
    units = ("tensor", "scalar", problem.unit)
    ceiling = max(facts.ceiling(unit, problem.dtype) or 0 for unit in units)
    if problem.unit == "pieces":
        # However FP32 is split, it takes two 16-bit products or more, as long as one of TF32 does.
        ceiling = max(ceiling, facts.ceiling("tensor", "tf32") or 0)
    top_rate = ceiling * device.hardware.sm_count * device.max_clock_hz
    if top_rate and problem.ops(case) > top_rate * seconds:
        return (
            f"{problem.ops(case)} operations in {seconds:.3g} s is above the hardware's bound of "
            f"{top_rate / 1e12:.0f} TOP/s"
        )
    # What fits in L2 may still be there, unwritten, when the clock stops.
    through_pins = problem.bytes(case) - device.hardware.l2_bytes
    if device.pin_bytes_per_second and through_pins > device.pin_bytes_per_second * seconds:
        return (
            f"{problem.bytes(case)} bytes in {seconds:.3g} s is above the pin bandwidth of "
            f"{device.pin_bytes_per_second / 1e9:.0f} GB/s"
        )
    return None
