"""The roofs of each GPU: measured where there is a measurement, with the stated ones beside."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from rooftile.analysis.tables.benchmarks import with_note
from rooftile.runs.store import Row, Run
from rooftile.settings.datasheets import gpu_facts

COLUMNS = (
    "gpu",
    "origin",
    "run",
    "stale",
    "unit",
    "dtype",
    "regime",
    "source",
    "per_second",
    "kernel",
    "accumulator",
)
COMPUTE_UNITS = ("tensor", "sparse", "scalar", "pieces")
# The unit `pieces` does an FP32 product as this many BF16 products on the tensor cores.
_PRODUCTS_OF_PIECES = 6
# A working set this many times the L2 is served by DRAM, but for a few percent. Where the L2 is too
# large for any case to reach the first, the second will do, and flatters a write by up to an eighth.
_PAST_L2 = (16, 8)
# There only tcgen05 reaches the tensor cores' rate. We cannot issue it, so our loops set no roof.
_FASTER_THAN_OUR_LOOPS = ("sm_100",)
# Their operands may come from L2, so DRAM's roof does not hold.
CACHED_REGIMES = ("warm", "graph")
# A roof is a measurement too, and separate runs differ by about this much.
_ROOF_TOLERANCE = 0.01
ABOVE_THE_ROOF = "faster than the roof, so check its counts of work and what it skips"


def stated_roofs(run: Run) -> Iterator[Row]:
    facts = gpu_facts(run.info["gpu"])
    device = run.info["device"]
    clocks_per_second = device["hardware"]["sm_count"] * device["max_clock_hz"]
    for unit, ceilings in facts.ops_per_clock_per_sm.items():
        for dtype, ops in ceilings.items():
            yield {
                "unit": unit,
                "dtype": dtype,
                "source": "ceiling",
                "per_second": ops * clocks_per_second,
            }
    yield from datasheet_roofs(run.info["gpu"])


def datasheet_roofs(gpu: str) -> Iterator[Row]:
    facts = gpu_facts(gpu)
    for unit, rates in facts.datasheet_tops.items():
        for dtype, tops in rates.items():
            yield {"unit": unit, "dtype": dtype, "source": "datasheet", "per_second": tops * 1e12}
    if facts.datasheet_gbps:
        yield {"unit": "dram", "source": "datasheet", "per_second": facts.datasheet_gbps * 1e9}


def measured_roofs(run: Run, tables: Mapping[str, Sequence[Row]]) -> Iterator[Row]:
    hardware = run.info["device"]["hardware"]
    for rows in tables.values():
        for row in rows:
            if row.get("roof") and row["status"] == "ok":
                yield from _experiment_roofs(row, hardware["target"])
    yield from _dram_roofs(tables["benchmarks"], hardware["l2_bytes"])


def _experiment_roofs(row: Row, target: str) -> Iterator[Row]:
    """`accumulator` is empty, but for a tensor core's FP16 one, which on a GeForce is twice as fast."""
    unit, _, dtype = row["roof"].partition(" ")
    is_tensor = unit in ("tensor", "sparse")
    if is_tensor and target in _FASTER_THAN_OUR_LOOPS:
        return
    for regime in ("cold", "sustained"):
        if per_second := row.get(f"{regime}_per_second"):
            yield {
                "unit": unit,
                "dtype": dtype or None,
                "regime": regime,
                "source": "measured",
                "kernel": row["kernel"],
                "stale": row["stale"],
                "accumulator": "f16" if is_tensor and row.get("accumulator") == "f16" else None,
                "per_second": float(per_second),
            }


def _dram_roofs(benchmarks: Sequence[Row], l2_bytes: int) -> Iterator[Row]:
    moves = [
        row
        for row in benchmarks
        if row["unit"] == "dram" and row["status"] == "ok" and row["role"] != "limit"
    ]
    for times in _PAST_L2:
        large = [row for row in moves if row["bytes"] >= times * l2_bytes]
        if large:
            break
    for row in large:
        yield {
            "unit": "dram",
            "regime": row["regime"],
            "kernel": row["kernel"],
            "stale": row["stale"],
            "source": "measured",
            "per_second": row["bytes"] / row["seconds"],
        }


def highest(roofs: pd.DataFrame) -> pd.DataFrame:
    keys = ["gpu", "origin", "run", "unit", "dtype", "regime", "source", "accumulator"]
    best = roofs.sort_values("per_second", kind="stable").drop_duplicates(keys, keep="last")
    return best.sort_values(keys)


def roof(
    roofs: pd.DataFrame,
    origin: str,
    unit: str,
    dtype: str = "",
    regime: str = "cold",
    accumulator: str = "",
) -> Row | None:
    """The roof to judge by, from one GPU's roofs: measured, in this run or else in the other.

    It is that of the type's wide accumulator, unless `accumulator` is f16.
    """
    if unit == "pieces":
        found = roof(roofs, origin, "tensor", "bf16", regime)
        if found is None:
            return None
        per_second = found["per_second"] / _PRODUCTS_OF_PIECES
        return {**found, "unit": unit, "dtype": dtype, "per_second": per_second}
    fitting = roofs[(roofs["unit"] == unit) & (roofs["dtype"].astype(object).fillna("") == dtype)]
    fitting = fitting[fitting["regime"].isna() | (fitting["regime"] == regime)]
    order = ("measured", "ceiling", "datasheet")
    rows: list[Row] = fitting.to_dict("records")
    rows = [row for row in rows if (row.get("accumulator") == "f16") == (accumulator == "f16")]
    return min(rows, key=lambda r: (order.index(r["source"]), r["origin"] != origin), default=None)


def roofline_points(benchmarks: pd.DataFrame) -> pd.DataFrame:
    """The rows that have a place on a roofline, with their intensity and their rate in TOP/s."""
    rows = benchmarks.query("status == 'ok' and ops > 0 and bytes > 0 and role != 'limit'")
    return rows.assign(
        intensity=rows["ops"] / rows["bytes"], tops=rows["ops"] / rows["seconds"] / 1e12
    )


def shares(
    ops_per_second: pd.Series, bytes_per_second: pd.Series, compute: Row | None, memory: Row
) -> pd.DataFrame:
    """`of_roof`, the share of whichever roof is nearer, and `bound_by`, which that is."""
    moving = bytes_per_second / memory["per_second"]
    computing = ops_per_second / compute["per_second"] if compute else 0 * moving
    bound_by = (computing > moving).map({True: "compute", False: "memory"})
    return pd.DataFrame({"of_roof": moving.clip(lower=computing), "bound_by": bound_by})


def judge(benchmarks: pd.DataFrame, roofs: pd.DataFrame) -> pd.DataFrame:
    """Adds each row's share of the roof for its own type, and which roof that is."""
    judged = benchmarks.assign(of_roof=float("nan"), bound_by="")
    timed = benchmarks[(benchmarks["status"] == "ok") & ~benchmarks["regime"].isin(CACHED_REGIMES)]
    for (gpu, origin, unit, dtype, regime), rows in timed.groupby(
        ["gpu", "origin", "unit", "dtype", "regime"]
    ):
        its_roofs = roofs[roofs["gpu"] == gpu]
        memory = roof(its_roofs, origin, "dram", regime=regime)
        compute = roof(its_roofs, origin, unit, dtype, regime)
        if memory and (compute or unit not in COMPUTE_UNITS):
            ops = rows["ops"] / rows["seconds"]
            traffic = rows["bytes"] / rows["seconds"]
            judged.loc[rows.index, ["of_roof", "bound_by"]] = shares(ops, traffic, compute, memory)
    notes = judged["note"].astype(object)
    above = judged["of_roof"] > 1 + _ROOF_TOLERANCE
    flagged = (
        note if ABOVE_THE_ROOF in str(note) else with_note(note, ABOVE_THE_ROOF)
        for note in notes[above]
    )
    notes[above] = list(flagged)
    return judged.assign(note=notes)
