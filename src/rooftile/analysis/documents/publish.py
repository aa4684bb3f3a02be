"""Reads the composed sections, and sets them as the report."""

import base64
import json
import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from mimetypes import guess_type
from operator import itemgetter
from pathlib import Path
from typing import Any

import jinja2

from rooftile.analysis.documents.export import set_aside_timings
from rooftile.analysis.documents.report_data import report_data
from rooftile.analysis.tables.results import Results
from rooftile.files import write_whole
from rooftile.runs.store import Row
from rooftile.settings.config import project_root


def _joined(sections: Iterable[Row]) -> list[Row]:
    """Neighbours with one title become one section."""
    joined = []
    for _, (first, *others) in groupby(sections, key=itemgetter("division", "title")):
        for other in others:
            for key in ("blocks", "families"):
                first[key] += other[key]
        joined.append(first)
    return joined


def read_sections(results: Results, paths: Sequence[Path]) -> list[Row]:
    """Those that have any block, in order, each with the claims of its families."""
    loaded = [json.loads(path.read_bytes()) for path in paths]
    loaded.sort(key=lambda section: section["order"])
    sections = _joined(section for section in loaded if section["blocks"])
    claims = results.table("claims")
    for section in sections:
        its_claims = claims[claims["family"].isin(section["families"])]
        section["claims"] = list(dict.fromkeys(its_claims.get("claim", ())))
    return sections


def _content(results: Results, sections: Sequence[Path]) -> dict[str, Any]:
    return {
        "datasets": [dataset.title for dataset in results.datasets()],
        "missing": results.missing(),
        "sections": read_sections(results, sections),
    }


def templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(project_root() / "analysis" / "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )


def svg_address(svg: bytes) -> str:
    return _data_address(svg, "image/svg+xml")


def _data_address(content: bytes, media_type: str | None) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _plotly_core() -> str:
    """plotly.js with scatter plots alone. Setting up its maps, 3-D and the like takes a second."""
    from plotly.offline import get_plotlyjs

    return re.sub(r"(?<=\.register\(\[)(?:[\w$]+\(\),){20,}[\w$]+\(\)(?=\]\))", "", get_plotlyjs())


def write_report(
    results: Results, sections: Sequence[Path], report: Path, title: str = "rooftile report"
) -> None:
    content = _content(results, sections)
    blocks = [block for section in content["sections"] for block in section["blocks"]]
    data = report_data(results, set_aside_timings(results))
    data["laneMaps"] = [block for block in blocks if block["kind"] == "lane_map"]
    scripts = sorted((project_root() / "analysis/report/scripts").glob("*.js"))
    template = templates().get_template("report.html")
    page = template.render(
        embedded=lambda path: _data_address(
            (results.folder / path).read_bytes(), guess_type(path)[0]
        ),
        plotly=_plotly_core(),
        scripts="\n".join(path.read_text(encoding="utf-8") for path in scripts),
        data=data,
        title=title,
        **content,
    )
    write_whole(report, page)
