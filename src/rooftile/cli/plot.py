"""`rooftile plot`."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rooftile.analysis.documents.terminal import print_table
from rooftile.errors import RooftileError, nearest
from rooftile.files import write_whole
from rooftile.runs import store
from rooftile.settings.config import load_settings, project_config
from rooftile.settings.datasheets import gpu_facts, gpu_label, known_gpus

if TYPE_CHECKING:
    import pandas as pd

KINDS = ("svg", "png", "pdf", "html")
# The table's columns that are shown even when they are empty.
_ALWAYS_SHOWN = ("#", "Name", "Type", "Op/byte", "TOP/s", "GB/s", "Of roof", "Bound by", "Note")
# On a terminal, every row is as wide as the longest name.
_WIDEST_NAME = 200
_MOST_SKIPPED = 20


def plot(
    file: Annotated[Path, typer.Argument(help="A CSV or JSON file of up to 100,000 rows.")],
    gpu: Annotated[
        str | None,
        typer.Option(help="Whose roofs to draw, such as h100_sxm, if the file does not say."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A .svg, .png, .pdf or .html file.")] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OURS=THEIRS",
            help="Reads another header as ours, scaled as in tflops=rate/1000; may be repeated.",
        ),
    ] = None,
    dtype: Annotated[str | None, typer.Option(help="The type of the rows that state none.")] = None,
    unit: Annotated[
        str | None, typer.Option(help="Such as GB/s or ms, for a table whose headers state none.")
    ] = None,
) -> None:
    """Put measurements made elsewhere on a GPU's roofline. It needs no GPU.

    It reads the output of the CUTLASS profiler, nvbench, Google Benchmark, Nsight Compute and Triton's
    perf_report, and any table with tflops or gbps, or with a time and ops, bytes or M, N and K.
    """
    import pandas as pd

    from rooftile.analysis.importers.headers import unit_of
    from rooftile.analysis.importers.judging import judge_points
    from rooftile.analysis.importers.reading import read_file
    from rooftile.analysis.wording import shortened

    if out and out.suffix.lower().removeprefix(".") not in KINDS:
        raise RooftileError(f"--out must end in .{', .'.join(KINDS)}, and it is {out}")
    if unit and not unit_of(unit):
        raise RooftileError(f"--unit takes one such as TFLOP/s, GB/s or ms, and not {unit!r}")
    reading = read_file(file, _renamed(column or ()), dtype=dtype, unit=unit)
    label, points = _of_one_gpu(pd.DataFrame(reading.points), gpu, reading.notes)
    roofs = _roofs(label)
    points = judge_points(points, roofs, file, reading.skipped)
    points.index = range(1, len(points) + 1)
    is_measured = (roofs["source"] == "measured").any()
    whose = "roofs" if is_measured else "datasheet roofs"
    title = f"Unverified points on the {gpu_facts(label).title}'s {whose}"
    table = _table(points)
    notes = _notes(points, reading.notes, reading.skipped)
    if not is_measured:
        notes.append(
            f"No run of {label} is at hand, so the roofs are its datasheet's, which no kernel reaches."
        )
    if out:
        write_whole(out, _document(points, roofs, out.suffix.lower()[1:], title, table, notes))
    table["Name"] = [shortened(name, _WIDEST_NAME) for name in table["Name"]]
    print_table(list(table), zip(*table.values(), strict=True))
    print("", *notes, sep="\n")
    wrote = f"Wrote {out}." if out else "--out draws them."
    print(f"{wrote} These points are unverified: rooftile neither checked nor timed them.")


def _renamed(mappings: Sequence[str]) -> dict[str, str]:
    from rooftile.analysis.importers.layout import COLUMNS

    renamed = {}
    for mapping in mappings:
        given, _, theirs = mapping.partition("=")
        ours = given.strip().lower()
        if ours not in COLUMNS or not theirs or ours in renamed:
            raise RooftileError(
                f"--column takes OURS=THEIRS, once for each, and not {given!r}; "
                f"{nearest(ours, set(COLUMNS) - {ours})}ours are {', '.join(COLUMNS)}"
            )
        renamed[ours] = theirs
    return renamed


def _of_one_gpu(
    points: "pd.DataFrame", asked: str | None, notes: list[str]
) -> tuple[str, "pd.DataFrame"]:
    """The GPU to judge by, and the points that the file does not give to another one."""
    labels = points["device"].map({name: gpu_label(name) for name in points["device"].unique()})
    named = [label[:40] for label in labels.unique() if label and not label.isdigit()]
    listed = ", ".join(named[:5])
    if not asked and len(named) != 1:
        what = f"several GPUs ({listed})" if named else "no GPU"
        raise RooftileError(f"the file names {what}; give --gpu, such as {', '.join(known_gpus())}")
    label = gpu_label(asked) if asked else named[0]
    if label in named and len(named) > 1:
        notes.append(f"The file has rows of {listed}. Only those of {label} are shown.")
        return label, points[labels == label]
    if named and label not in named:
        notes.append(
            f"The file says that it was measured on {listed}, and the roofs are those of {label}."
        )
    return label, points


def _roofs(gpu: str) -> "pd.DataFrame":
    from rooftile.analysis.tables.gathering import roofs_at_hand

    recorded = load_settings(project_config()).recorded
    roofs = roofs_at_hand(gpu, recorded, store.FRESH)
    if not (roofs["unit"] == "dram").any():
        roots = (recorded, *store.FRESH.glob("*"))
        labels = {index.parent.parent.name for root in roots for index in store.finished_runs(root)}
        known = sorted({*labels, *known_gpus()})
        raise RooftileError(
            f"there are no roofs for {gpu[:40]!r}; {nearest(gpu, known)}--gpu takes {', '.join(known)}. "
            "`rooftile run measure --config 'only=[peak,memory]'` measures this machine's"
        )
    return roofs


def _table(points: "pd.DataFrame") -> dict[str, list[str]]:
    from rooftile.analysis.wording import figures, shortened, type_name

    def shown(column: str) -> list[str]:
        return [figures(value) if value > 0 else "-" for value in points[column]]

    table = {
        "#": [str(number) for number in points.index],
        "Name": list(points["kernel"]),
        "Case": [shortened(case, 80) for case in points["case"]],
        "Type": [type_name(dtype) if dtype else "-" for dtype in points["dtype"]],
        "Op/byte": shown("intensity"),
        "TOP/s": shown("tops"),
        "GB/s": shown("gbps"),
        "Of roof": [f"{share:.1%}" for share in points["of_roof"]],
        "Bound by": list(
            points["bound_by"].where(points["intensity"].notna(), points["bound_by"] + "?")
        ),
        "The tool says": list(points["verdict"]),
        "Note": [_note(point) for point in points.to_dict("records")],
    }
    return {name: cells for name, cells in table.items() if name in _ALWAYS_SHOWN or any(cells)}


def _note(point: store.Row) -> str:
    remarks = []
    if point["of_roof"] > 1:
        remarks.append("above the roof")
    if point["wrong"]:
        remarks.append("INCORRECT")
    if point["note"]:
        remarks.append(point["note"])
    return "; ".join(remarks)


def _notes(points: "pd.DataFrame", notes: Sequence[str], skipped: Sequence[str]) -> list[str]:
    said = list(notes)
    said += [f"Skipped {each}." for each in skipped[:_MOST_SKIPPED]]
    if len(skipped) > _MOST_SKIPPED:
        said.append(f"{len(skipped) - _MOST_SKIPPED:,} more rows are skipped.")
    if lone := points["intensity"].isna().sum():
        said.append(
            f"{lone:,} with one rate alone (?): the share is of that roof, and the other may be nearer."
        )
    if wrong := points["wrong"].sum():
        said.append(f"{wrong:,} marked incorrect by the tool that measured them.")
    if above := (points["of_roof"] > 1).sum():
        said.append(
            f"{above:,} above the roof: check the counts, units and dtype, or suspect a cache."
        )
    return said


def _document(
    points: "pd.DataFrame",
    roofs: "pd.DataFrame",
    kind: str,
    title: str,
    table: Mapping[str, list[str]],
    notes: list[str],
) -> bytes | str:
    import matplotlib as mpl

    from rooftile.analysis.documents.publish import svg_address, templates
    from rooftile.analysis.figures.style import rendered
    from rooftile.analysis.importers.picture import picture

    # In SVG the viewer's fonts set the text, and may have letters that ours lacks.
    with warnings.catch_warnings(), mpl.rc_context({"svg.fonttype": "none"}):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        drawn = rendered(picture(title, points, roofs), "svg" if kind == "html" else kind)
    if kind != "html":
        return drawn
    rows = zip(*table.values(), strict=True)
    page = templates().get_template("outside.html")
    return page.render(
        title=title, picture=svg_address(drawn), header=table, rows=rows, notes=notes
    )
