"""Writes the notebooks' exports for a LaTeX manuscript: macros, PDF figures and booktabs tables."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, cast

from rooftile.analysis.documents.export import SHARED, read_exports
from rooftile.analysis.tables.results import Dataset, Results, leading
from rooftile.analysis.tables.rivals import absent_rivals
from rooftile.analysis.wording import listing, printable
from rooftile.files import write_whole
from rooftile.runs.store import Row

MACROS = Path(__file__).with_name("macros.tex")
# The folder, and the name in a macro, of what is about no one dataset.
_ALL = "all"
_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After \\ or \item, these would start an argument.
    "[": "{[}",
    "*": "{*}",
    "\N{EN DASH}": "--",
    # From the maths font, since a small installation has the text ones only as bitmaps.
    "\N{BULLET}": r"\ensuremath{\bullet}",
    "\N{DAGGER}": r"\ensuremath{\dagger}",
    "\N{MULTIPLICATION SIGN}": r"\ensuremath{\times}",
    "\N{SUPERSCRIPT TWO}": r"\textsuperscript{2}",
    "\N{SUPERSCRIPT THREE}": r"\textsuperscript{3}",
}
_PAGE_OF_ONE_IMAGE = b"""
#set page(width: auto, height: auto, margin: 0pt)
#image(sys.inputs.path)
"""


def escaped(text: str) -> str:
    return printable(text).translate(str.maketrans(_ESCAPES))


def _definition(kind: str, name: str, dataset_id: str, body: str) -> str:
    return f"\\rooftile@define{{{kind}}}{{{name}}}{{{dataset_id or _ALL}}}{{{body}}}"


def _declaration(kind: str, name: str) -> str:
    return f"\\rooftile@declare{{{kind}}}{{{name}}}"


def _booktabs(table: Row) -> str:
    def line(cells: list[str]) -> str:
        return " & ".join(map(escaped, cells)) + r" \\"

    sides = "".join("r" if numeric else "l" for numeric in table["numeric"])
    lines = [f"\\begin{{tabular}}{{{sides}}}", r"\toprule", line(table["header"]), r"\midrule"]
    lines += [*map(line, table["rows"]), r"\bottomrule", r"\end{tabular}%"]
    if table["caveat"]:
        lines.append(f"\\par{{\\footnotesize {escaped(table['caveat'])}\\par}}%")
    return "\n".join(lines) + "\n"


def _pdf(results: Results, svg: str) -> bytes:
    """Its letters are outlines, as in the SVG, so it has no font for a publisher's checker to refuse."""
    import typst

    return typst.compile(
        _PAGE_OF_ONE_IMAGE,
        root=cast(Any, results.folder.resolve()),
        sys_inputs={"path": f"/{svg}"},
        ignore_system_fonts=True,
        timestamp=0,
    )


def _values(name: str, item: Row) -> Iterator[str]:
    """A record's values are numbered from 1, as in notebook.item.2.column."""
    if item["kind"] == "values":
        yield from (_declaration("value", f"{name}.{column}") for column in item["columns"])
    for dataset_id, entry in item["datasets"].items():
        mark = r"\ensuremath{^\dagger}" if entry["caveat"] else ""
        for number, row in enumerate(entry["rows"], start=1):
            prefix = name if item["kind"] == "values" else f"{name}.{number}"
            for column, cell in row.items():
                if cell:
                    body = escaped(cell["text"]) + mark
                    yield _definition("value", f"{prefix}.{column}", dataset_id, body)


def _floats(name: str, item: Row, results: Results, folder: Path) -> Iterator[str]:
    kind = item["kind"]
    yield _declaration(kind, name)
    for dataset_id, entry in item["datasets"].items():
        stem = f"{kind}s/{_ALL if dataset_id == SHARED else dataset_id}/{name.replace('.', '-')}"
        if kind == "table":
            write_whole(folder / f"{stem}.tex", _booktabs(entry))
            body = f"\\input{{\\rooftile@folder {stem}.tex}}"
        else:
            write_whole(folder / f"{stem}.pdf", _pdf(results, entry["path"]))
            body = f"\\rooftile@picture{{{stem}.pdf}}"
            if entry["caveat"]:
                body += f"\\par{{\\footnotesize {escaped(entry['caveat'])}\\par}}"
        yield _definition(kind, name, dataset_id, body)


def _notices(dataset: Dataset) -> list[str]:
    notices = [f"The results are from the {dataset.title}.", *dataset.results.missing()]
    if dataset.stale:
        notices.append("Some are stale: their code has changed since they were measured.")
    if absent := absent_rivals(dataset.table("benchmarks")):
        notices.append(
            f"A result marked \N{DAGGER} may be too high, because {listing(absent)} did not run."
        )
    return notices


def _about_the_runs(results: Results, met: Mapping[str, Mapping[str, bool]]) -> Iterator[str]:
    yield _declaration("value", "gpu")
    if not results.datasets():
        yield _definition("value", "notices", SHARED, "No measurements are at hand.")
    for dataset in results.datasets():
        yield _definition("value", "gpu", dataset.id, escaped(dataset.name))
        yield _definition("value", "notices", dataset.id, escaped(" ".join(_notices(dataset))))
    for claim, by_dataset in met.items():
        if claim.replace("-", "_").isidentifier():
            yield _declaration("claim", claim)
            yield from (
                _definition("claim", claim, id_, "") for id_, ok in by_dataset.items() if ok
            )


def write_latex(results: Results, met: Mapping[str, Mapping[str, bool]], folder: Path) -> None:
    """`met` says of each claim which datasets meet it."""
    lead = leading(results.datasets())
    lines = [f"\\providecommand{{\\resultrun}}{{{lead.id if lead else _ALL}}}"]
    lines += _about_the_runs(results, met)
    for notebook, export in read_exports(results).items():
        for its_name, item in export["items"].items():
            name = f"{notebook}.{its_name}"
            if item["kind"] in ("figure", "table"):
                lines += _floats(name, item, results, folder)
            else:
                lines += _values(name, item)
    macros = MACROS.read_text(encoding="utf-8")
    write_whole(folder / "results.tex", macros + "\n".join([*lines, "\\makeatother\n"]))
