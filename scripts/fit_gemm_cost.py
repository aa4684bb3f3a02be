"""Refits gemm/auto's cost model.

`sweep` needs a GPU. On random shapes it validates and times the strategies that the model ranks highest,
beside cuBLASLt, and adds them to a CSV file. `build` compiles what a sweep of an H100 will launch, with
no GPU. `fit` reads that file, rewrites the GPU's constants, and says what the rule then loses.
All three work on every candidate variant, so run choose_gemm_variants.py after a fit.
"""

import csv
import json
import math
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import typer
import yaml

import rooftile
from rooftile.baselines.cublaslt import cublaslt
from rooftile.build.manifest import Manifest, build
from rooftile.build.variants import common_cards
from rooftile.files import write_whole
from rooftile.formats import Array, storage
from rooftile.gpu.device import Device, backend, usable_gpus
from rooftile.measure.check.checker import CaseChecker, GuardedWorkspace
from rooftile.measure.timing.clock import EFFORTS, Timer, medians
from rooftile.parts.gemm import choices, cost, plans, ranking, rule, variants, views
from rooftile.parts.gemm.problem import Gemm
from rooftile.runtime.binding import Runtime
from rooftile.settings.config import build_caches, load_settings
from rooftile.settings.schemas import load_yaml
from rooftile.spec import Call, Case, Hardware, Plan, Unsupported, case_label, parse_case
from rooftile.workflow.planning import BUILD

# The shapes take these in turn, so most are BF16.
PROBLEMS = ("gemm_bf16",) * 7 + ("gemm_f16_f32", "gemm_e4m3_fast", "gemm_bf16_nn", "gemm_bf16_tn")
# Each has the least powers of two for M, N and K, and then the greatest.
ANY_SIDES = ((0, 8.5, 8.5), (13, 15, 14.5))
MANY_ROWS = ((5, 8.5, 8.5), (13, 15, 14.5))
# Here the choice matters most.
FEW_WAVES = ((6, 9, 9), (10.5, 13, 13))
# As adapters and routers have.
SHORT_SIDES = ((7, 3, 3), (15, 12, 15))
# The shapes take these in turn too.
RANGES = (ANY_SIDES, MANY_ROWS, FEW_WAVES, SHORT_SIDES)
SEED = 1
SHAPES = 990
# This share more have a wave of tiles or a few, and a long K, where the cluster's shape decides the time.
LONG_K_SHARE = 0.5
LONG_K = ((7, 7.5, 9.5), (12.5, 12.5, 13.7))
LONG_K_OUTPUTS = range(2**17, 2**24)
LONG_K_PROBLEMS = ("gemm_bf16", "gemm_f16_f32", "gemm_bf16", "gemm_bf16_nn", "gemm_bf16_tn")
ROUNDS = 5
# Larger GEMMs teach nothing new, and take long to check.
MOST_MULTIPLY_ADDS = 2**37
# A shape's strategies are the best of each kind, if the model gives them at most this share more time. Each
# further one of a kind counts as that much slower.
MOST_STRATEGIES = 26
MOST_EXCESS = 0.35
SAME_KIND = 0.05
# A shape that the table has already is swept again only for those of its best few that it lacks.
REVISITED = 4
# A rule needs only the order of a shape's strategies, so an error that they share counts less.
SHARED_ERROR_WEIGHT = 0.3
# Above all it must choose well, among strategies whose predictions differ by more than about this share.
REGRET_WEIGHT = 0.5
DOUBT = 0.015
# Holds a constant that the sweep says little about near its old value.
PRIOR_WEIGHT = 0.05
# For the derivatives, as a share of a constant.
STEP = 1e-4
# These matter only where rows cross lines, so a fit of them alone changes no other GEMM's choice.
STRADDLING_CONSTANTS = (
    "across_lines",
    "across_sectors",
    "received_across_lines",
    "received_across_sectors",
    "dram_straddle",
    "l2_straddle",
    "drift",
    "shared_drift",
    "shared_sum",
    "shared_k_tile",
    "shared_latency",
    "multicast_drag",
)
BASELINE = "cublaslt"
Heat = tuple[Gemm, Case, dict[str, Plan]]
app = typer.Typer(help=__doc__, add_completion=False)


def gemm_named(name: str) -> Gemm:
    problem = rooftile.problem(name)
    assert isinstance(problem, Gemm)
    return problem


def _rounded(side: int, step: int) -> int:
    """A side that is shorter than a step is still whole vectors."""
    if side < step:
        return views.round_up(side, 16)
    return side // step * step


def random_cases(count: int) -> Iterator[tuple[Gemm, Case]]:
    """Sides are spread in their logarithms. Two in three have N and K in multiples of 128, as layers do."""
    rng = np.random.default_rng(SEED)
    for number in range(count):
        problem = gemm_named(PROBLEMS[number % len(PROBLEMS)])
        least, most = RANGES[number % len(RANGES)]
        sides = [MOST_MULTIPLY_ADDS] * 3
        step = 16 // storage(problem.dtype).itemsize if number % 3 == 2 else 128
        while math.prod(sides) > MOST_MULTIPLY_ADDS:
            sides = [int(2**bits) for bits in rng.uniform(least, most)]
        m, n, k = sides
        if problem.majors[0] == "MN":
            m = _rounded(m, step)
        yield problem, {"m": m, "n": _rounded(n, step), "k": _rounded(k, step)}


def long_k_cases(count: int) -> Iterator[tuple[Gemm, Case]]:
    """Two in three have sides in multiples of 8, so that their rows cross 128-byte lines."""
    rng = np.random.default_rng([SEED, 1])
    for number in range(count):
        problem = gemm_named(LONG_K_PROBLEMS[number % len(LONG_K_PROBLEMS)])
        step = 64 if number % 3 == 2 else 8
        m = n = k = 0
        while m * n not in LONG_K_OUTPUTS:
            m, n, k = (_rounded(int(2**bits), step) for bits in rng.uniform(*LONG_K))
        yield problem, {"m": m, "n": n, "k": k}


def _varied(ranked: Sequence[rule.Timed]) -> list[plans.Strategy]:
    kinds = Counter[tuple[choices.Choice, bool]]()
    excess = {}
    for time, each in ranked:
        varied = each.tail or each.main
        kind = varied._replace(tile_n=0, slices=varied.slices > 1), bool(each.tail)
        excess[each] = time / ranked[0][0] - 1 + SAME_KIND * kinds[kind]
        kinds[kind] += 1
    chosen = sorted(
        (each for each in excess if excess[each] <= MOST_EXCESS), key=excess.__getitem__
    )
    # The best with multicast and without, however far behind: a fit cannot learn what was never timed.
    tiled = (each for _, each in reversed(ranked) if each.main.kernel != "direct")
    leaders = {each.main.multicasts: each for each in tiled}
    chosen = list(dict.fromkeys([*leaders.values(), *chosen]))
    tails = [each for each in chosen if each.tail][: MOST_STRATEGIES // 3]
    whole = [each for each in chosen if not each.tail][: MOST_STRATEGIES - len(tails)]
    return whole + tails


def _best_of_the_rule(
    ranked: Sequence[rule.Timed], sizes: cost.Sizes, hardware: Hardware
) -> list[plans.Strategy]:
    """Those that its closed set of variants allows."""
    allowed = variants.variants_of(sizes.traits, hardware.target)
    its_own = [each for _, each in ranked if (each.tail or each.main).variant in allowed]
    return its_own[: rule.MOST_PREDICTED]


def candidates(
    problem: Gemm, case: Case, hardware: Hardware, timed: Collection[str] = ()
) -> dict[str, Plan]:
    work = views.Work.of(problem, case)
    constants = cost.constants_of(hardware.label)
    sizes = cost.Sizes.of(work)
    ranked = ranking.ranked(sizes, hardware, constants, count=REVISITED if timed else 400)
    if timed:
        wanted = [each for _, each in ranked[:REVISITED]]
    else:
        wanted = _varied(ranked) + _best_of_the_rule(ranked, sizes, hardware)
    named = {json.dumps(each): each for each in wanted}
    return {name: plans.plan_of(work, named[name], hardware) for name in named if name not in timed}


def rows_by_shape(table: Path) -> dict[tuple[str, str], list[dict[str, str]]]:
    groups = defaultdict(list)
    with table.open(newline="") as file:
        for row in csv.DictReader(file):
            groups[row["problem"], row["case"]].append(row)
    return groups


def heats(count: int, hardware: Hardware, table: Path | None = None) -> list[Heat]:
    swept = rows_by_shape(table) if table and table.exists() else {}
    found = []
    labels = {json.loads(rows[0]["hardware"])["label"] for rows in swept.values()}
    if others := labels - {hardware.label}:
        raise SystemExit(f"{table} is a sweep of {others.pop()}, not of {hardware.label}")
    for problem, case in chain(random_cases(count), long_k_cases(int(count * LONG_K_SHARE))):
        timed = {row["strategy"] for row in swept.get((problem.name, case_label(case)), ())}
        if its_plans := candidates(problem, case, hardware, timed):
            found.append((problem, case, its_plans))
    return found


def built(entries: Sequence[Heat], hardware: Hardware) -> Manifest:
    every_plan = (plan for *_, its_plans in entries for plan in its_plans.values())
    functions = [launch.function for plan in every_plan for launch in plan.launches]
    target = hardware.target
    jobs = os.cpu_count() or 1
    folder = BUILD / target / "gemm_sweep"
    caches = build_caches(target, "gemm")
    return build(functions, target, folder, load_settings().nvcc, caches=caches, jobs=jobs)


def time_strategies(
    runtime: Runtime, problem: Gemm, case: Case, its_plans: dict[str, Plan]
) -> Iterator[tuple[str, float | None, str]]:
    """Each strategy with its cold microseconds, or with its fault."""
    device: Device = runtime.device
    hardware = device.description.hardware
    bench = CaseChecker(device, problem, case)
    calls = dict[str, Call]()
    draw = bench.draw("random", SEED)
    for name, plan in its_plans.items():
        bench.stage(draw)
        space = GuardedWorkspace(device, plan.workspace_bytes, plan.bytes_to_zero)
        call = runtime.bind_plan(plan, bench.operands, space.buffer.array)
        bench.run(call)
        if fault := bench.examine([space]).fault:
            yield name, None, fault
        else:
            calls[name] = call
    heuristics = cublaslt(problem).variants(case, hardware)
    if not isinstance(heuristics, Unsupported):
        calls |= {f"{BASELINE} {name}": bind(bench.operands) for name, bind in heuristics.items()}
    times = medians(Timer(device, EFFORTS["quick"], SEED).cold(calls, ROUNDS))
    yield from ((name, 1e6 * seconds, "") for name, seconds in times.items())


@app.command("build")
def build_ahead(shapes: int = SHAPES) -> None:
    hardware = common_cards("sm_90a")[0]
    built(heats(shapes, hardware), hardware)


@app.command()
def sweep(table: Path, shapes: int = SHAPES) -> None:
    device = backend().open_device(*next(iter(usable_gpus(load_settings().targets).values())))
    hardware = device.description.hardware
    entries = heats(shapes, hardware, table)
    runtime = Runtime(device, built(entries, hardware))
    with table.open("a", newline="", buffering=1) as file:
        writer = csv.writer(file)
        if not file.tell():
            writer.writerow(("hardware", "problem", "case", "strategy", "microseconds", "fault"))
        for problem, case, its_plans in entries:
            where = json.dumps(asdict(hardware)), problem.name, case_label(case)
            writer.writerows(
                (*where, *outcome) for outcome in time_strategies(runtime, problem, case, its_plans)
            )


def _regret(predicted: Array, measured: Array) -> Array:
    """For each row of predictions, what a choice that trusts them within DOUBT loses. All are logarithms."""
    chances = np.exp((predicted.min(1, keepdims=True) - predicted) / DOUBT)
    return chances @ (measured - measured.min()) / chances.sum(1)


class Shape:
    """One shape's measured times."""

    def __init__(self, rows: Sequence[dict[str, str]]) -> None:
        self.hardware = Hardware(**json.loads(rows[0]["hardware"]))
        gemm = gemm_named(rows[0]["problem"])
        self.sizes = cost.Sizes.of(views.Work.of(gemm, parse_case(rows[0]["case"])))
        times = {row["strategy"]: float(row["microseconds"]) for row in rows}
        self.baseline = min(
            (times.pop(name) for name in [*times] if name.startswith(BASELINE)), default=None
        )
        strategies = {
            plans.Strategy(choices.Choice(*main), tail and choices.Choice(*tail), *cut): time
            for (main, tail, *cut), time in zip(map(json.loads, times), times.values(), strict=True)
        }
        if self.sizes.needs_multicast:
            strategies = {each: time for each, time in strategies.items() if each.main.multicasts}
        # Strategies that differ only in their last choice are predicted together, which is far quicker.
        alike = defaultdict(list)
        for each in strategies:
            alike[each._replace(tail=None) if each.tail else each.main.kernel].append(each)
        self._tables = [
            (its[0], cost.Table([each.tail or each.main for each in its], self.hardware))
            for its in alike.values()
        ]
        self.strategies = [each for its in alike.values() for each in its]
        self.measured = np.array([strategies[each] for each in self.strategies])

    def predicted(self, constants: cost.Constants) -> Array:
        given = self.sizes, self.hardware, constants
        times = [
            ranking.with_tails(first, table, *given)
            if first.tail
            else cost.microseconds(table, *given)
            for first, table in self._tables
        ]
        return np.concatenate(times, axis=-1)

    def errors(self, constants: cost.Constants) -> Array:
        """For each row of constants: each prediction's, and last what a choice that trusted them would lose."""
        predicted = np.log(self.predicted(constants))
        measured = np.log(self.measured)
        # Doubt costs something even if every prediction is right, and a fit must not exaggerate to avoid that.
        regret = np.maximum(0, _regret(predicted, measured) - _regret(measured[None], measured))
        errors = predicted - measured
        errors -= (1 - SHARED_ERROR_WEIGHT) * errors.mean(1, keepdims=True)
        return np.c_[errors / math.sqrt(len(measured)), np.sqrt(REGRET_WEIGHT * regret + 1e-6)]

    def has_the_choice_of(self, constants: cost.Constants) -> bool:
        return ranking.ranked(self.sizes, self.hardware, constants)[0][1] in self.strategies

    def chosen(self, constants: cost.Constants) -> float:
        """The time of the rule's choice among the strategies that were timed."""
        return float(self.measured[self.predicted(constants).argmin()])


def fitted(
    shapes: Sequence[Shape], old: cost.Constants, only: Collection[str] = ()
) -> cost.Constants:
    from scipy.optimize import least_squares

    names, values = zip(*asdict(old).items(), strict=True)
    is_free = np.isin(names, list(only or names))

    def residuals(logarithms: Array) -> Array:
        columns = (np.exp(logarithms * is_free) * values).T[..., None]
        constants = replace(old, **dict(zip(names, columns, strict=True)))
        return np.hstack(
            [*(shape.errors(constants) for shape in shapes), PRIOR_WEIGHT * logarithms]
        )

    def jacobian(logarithms: Array) -> Array:
        here, *moved = residuals(logarithms + STEP * np.eye(len(names) + 1, len(names), -1))
        return ((moved - here) / STEP).T

    found = least_squares(
        lambda each: residuals(each[None])[0], np.zeros(len(names)), jacobian, (-2, 2), ftol=1e-3
    )
    new_values = np.exp(found.x * is_free) * values
    return replace(old, **dict(zip(names, map(float, new_values), strict=True)))


@app.command()
def fit(table: Path, constants_file: Path = cost.CONSTANTS_FILE, straddling: bool = False) -> None:
    """With --straddling, it refits only what rows that cross 128-byte lines cost."""
    groups = rows_by_shape(table)
    if row := next((row for rows in groups.values() for row in rows if row["fault"]), None):
        raise SystemExit(
            f"{row['strategy']} is wrong on {row['problem']} {row['case']}: {row['fault']}"
        )
    shapes = [*map(Shape, groups.values())]
    label = shapes[0].hardware.label
    stored = load_yaml(constants_file)
    if straddling:
        if label not in stored:
            raise SystemExit(f"{label} has no constants yet, so fit all of them first")
        shapes = [shape for shape in shapes if shape.sizes.traits.straddles]
    old = cost.constants_of(label)
    new = fitted(shapes, old, STRADDLING_CONSTANTS if straddling else ())
    for name, constants in (("before", old), ("after", new)):
        losses = [shape.chosen(constants) / shape.measured.min() for shape in shapes]
        print(
            f"{name}: {geometric_mean(losses):.3f} times the best strategy's time, and {max(losses):.3f} at worst"
        )
        untimed = sum(not shape.has_the_choice_of(constants) for shape in shapes)
        print(f"  on {untimed} shapes the rule prefers a strategy that was not timed")
        gains = [shape.baseline / shape.chosen(constants) for shape in shapes if shape.baseline]
        if gains:
            print(
                f"  {geometric_mean(gains):.3f} times cuBLASLt's speed, and {min(gains):.3f} at worst"
            )
    rounded = {name: float(f"{value:.3g}") for name, value in asdict(new).items()}
    origin = f"fitted to {len(shapes)} random shapes"
    if straddling:
        of_the_others, *_ = stored[label]["origin"].split(",")
        origin = f"{of_the_others}, and to {len(shapes)} for rows that cross lines"
    stored[label] = {"origin": origin, **rounded}
    header = "".join(
        line for line in constants_file.read_text().splitlines(True) if line.startswith("#")
    )
    write_whole(constants_file, header + yaml.safe_dump(stored, sort_keys=False))


if __name__ == "__main__":
    app()
