"""Sets the sections as a PDF, with Typst."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

from rooftile.analysis.documents.outline import MAIN, front_matter
from rooftile.analysis.documents.publish import read_sections
from rooftile.analysis.tables.results import Results
from rooftile.errors import RooftileError
from rooftile.files import write_whole
from rooftile.runs.store import Row

LAYOUT = Path(__file__).with_name("layout.typ")


def _words(text: str) -> Row:
    return {"kind": "text", "text": text}


def _references(blocks: Sequence[Row], last: str = " and ") -> Iterator[Row]:
    for index, block in enumerate(blocks):
        if index:
            yield _words(last if index == len(blocks) - 1 else ", ")
        yield {"kind": "ref", "text": block["label"]}


def _resolve_references(blocks: Sequence[Row]) -> None:
    """A reference leads to the float of its paragraph's own dataset, if the paper has that one."""
    for block in blocks:
        for span in block["spans"]:
            if span["kind"] != "ref":
                continue
            shown = [other for other in blocks if other.get("item") == span["text"]]
            if not shown:
                span.update(_words("the report"))
                continue
            target = min(shown, key=lambda other: other["other_run"] != block["other_run"])
            target["is_mentioned"] = True
            span["text"] = target["label"]


def _mention_floats(blocks: Sequence[Row]) -> None:
    """A figure or table that no text refers to is mentioned at the end of the paragraph before it."""
    paragraphs: dict[str | None, Row] = {}
    for block in blocks:
        if block["kind"] == "text":
            if block["style"] == "plain":
                paragraphs[block["other_run"]] = block
        elif not block.get("is_mentioned") and block["other_run"] in paragraphs:
            paragraphs[block["other_run"]].setdefault("floats", []).append(block)
    for block in blocks:
        if floats := block.pop("floats", None):
            block["spans"] += [_words(" See "), *_references(floats), _words(".")]


def _guide(sections: Sequence[Row]) -> Row:
    """Which selection measures each section, and which figures, tables and claims come of it."""
    by_selection: dict[str, list[Row]] = {}
    for section in sections:
        if section["families"]:
            selection = ", ".join(section["families"]).replace("*", "(leave it out)")
            by_selection.setdefault(selection, []).append(section)
    rows = []
    for selection, its in by_selection.items():
        floats = [block for each in its for block in each["blocks"] if block["kind"] != "text"]
        claims = dict.fromkeys(claim for each in its for claim in each["claims"])
        rows.append([selection, list(_references(floats, ", ")), ", ".join(claims)])
    header = ["only=", "Makes", "Supports"]
    return {"kind": "table", "header": header, "rows": rows, "numeric": [False] * 3, "wide": True}


def _divided(sections: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """The main text and the appendix. That starts with what the main sections put there."""
    main = []
    details = []
    appendix = []
    for section in sections:
        title = section["title"]
        here = [block for block in section["blocks"] if not block["appendix"]]
        later = [block for block in section["blocks"] if block["appendix"]]
        later.sort(key=lambda block: block["other_run"] or "")
        if section["division"] == MAIN:
            main.append({"title": title, "blocks": here})
            details.append({"title": f"{title} (details)", "blocks": later})
        else:
            appendix.append({"title": title, "blocks": later})
    return [s for s in main if s["blocks"]], [s for s in details + appendix if s["blocks"]]


def _laid_out(results: Results, paths: Sequence[Path]) -> tuple[list[Row], list[Row]]:
    sections = read_sections(results, paths)
    for section in sections:
        section["blocks"] = [block for block in section["blocks"] if block["in_paper"]]
    blocks = [block for section in sections for block in section["blocks"]]
    for number, block in enumerate(blocks):
        block["label"] = f"block-{number}"
    _resolve_references(blocks)
    for section in sections:
        _mention_floats(section["blocks"])
    for block in blocks:
        if block["kind"] == "guide":
            block.update(_guide(sections))
    return _divided(sections)


def write_paper(results: Results, source: Path, sections: Sequence[Path], paper: Path) -> None:
    """`source` is paper.md. A layout.typ beside it takes the place of the library's."""
    import typst

    front = front_matter(source)
    main, appendix = _laid_out(results, sections)
    blocks = [block for section in main + appendix for block in section["blocks"]]
    is_citing = any(span["kind"] == "cite" for block in blocks for span in block["spans"])
    bibliography = front.bibliography if is_citing else None
    content = {
        "title": front.title,
        "authors": front.authors,
        "affiliation": front.affiliation,
        "columns": front.columns,
        "references": bibliography and bibliography.read_text(encoding="utf-8-sig"),
        "datasets": [dataset.title for dataset in results.datasets()],
        "origins": sorted({dataset.origin for dataset in results.datasets()}),
        "missing": results.missing(),
        "main": main,
        "appendix": appendix,
    }
    layout = source.with_name(LAYOUT.name)
    # Typst ignores SOURCE_DATE_EPOCH. The newest run's date keeps the file reproducible.
    newest = max(
        map(datetime.fromisoformat, results.table("runs")["date"]),
        default=datetime.fromtimestamp(0, UTC),
    )
    try:
        pdf = typst.compile(
            (layout if layout.exists() else LAYOUT).read_bytes(),
            root=cast(Any, results.folder.resolve()),  # the stub wants the type of the source
            sys_inputs={"content": json.dumps(content)},
            ignore_system_fonts=True,
            timestamp=int(newest.timestamp()),
        )
    except typst.TypstError as error:
        raise RooftileError(
            f"cannot set {source}: {error}. Look at its citations, its bibliography and its formulas"
        ) from None
    write_whole(paper, pdf)
