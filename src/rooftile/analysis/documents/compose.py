"""Joins the prose with the notebooks' exports, as the sections that the paper and the report both show."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from rooftile.analysis.documents.export import read_exports
from rooftile.analysis.documents.outline import APPENDIX, MAIN, REPORT, Part, outline
from rooftile.analysis.documents.prose import Prose
from rooftile.analysis.figures.style import COLUMN_INCHES
from rooftile.analysis.tables.results import Dataset, Results, leading
from rooftile.errors import RooftileError
from rooftile.files import write_whole
from rooftile.runs.store import Row
from rooftile.settings.config import SECTION

_IMAGE_TYPES = (".svg", ".png", ".jpg", ".jpeg")


def _plain_text(spans: Sequence[Row]) -> str:
    """For the report, which has no bibliography and does not number its figures."""
    text = ""
    for span in spans:
        if span["kind"] == "cite":
            text = text.rstrip()
        elif span["kind"] == "ref":
            text += f"\N{LEFT DOUBLE QUOTATION MARK}{span['text']}\N{RIGHT DOUBLE QUOTATION MARK}"
        else:
            text += span["text"]
    return text


def _notice(dataset: Dataset | None, has_runs: bool) -> Row:
    if dataset:
        text = f"What was not measured on the {dataset.name} is left out of this section."
    elif has_runs:
        text = "What was not measured is left out of this section."
    else:
        text = "This section's results have not been measured, so they are left out."
    return {
        "kind": "text",
        "style": "plain",
        "spans": [{"kind": "text", "text": text, "em": True}],
        "place": MAIN,
        "every_run": False,
        "is_per_run": dataset is not None,
    }


def _split_table(block: Row) -> Iterator[Row]:
    """A table of more than `most_columns` becomes several, each of which repeats the first `keys`."""
    keys = block["keys"]
    count = len(block["header"])
    step = block["most_columns"] or count
    for first in range(keys, max(count, keys + 1), step):

        def cut(cells: list[object], first: int = first) -> list[object]:
            return cells[:keys] + cells[first : first + step]

        rows = [cut(row) for row in block["rows"]]
        yield block | {
            "header": cut(block["header"]),
            "numeric": cut(block["numeric"]),
            "rows": rows,
        }


def _copied_image(block: Row, results: Results, section: str) -> Row:
    """An author's own picture, which is set a column wide."""
    source = Path(block.pop("image"))
    if not source.is_file() or source.suffix.lower() not in _IMAGE_TYPES:
        raise RooftileError(
            f"the section {section} shows {source}, which is no SVG, PNG or JPEG file"
        )
    path = Path("sections", "images", section, source.name)
    write_whole(results.folder / path, source.read_bytes())
    return block | {"kind": "figure", "path": path.as_posix(), "inches": [COLUMN_INCHES, None]}


def _finished(blocks: Iterable[Row], results: Results, section: str) -> Iterator[Row]:
    for block in blocks:
        text = _plain_text(block["spans"])
        if block["kind"] == "text":
            bullet = "\N{BULLET} " if block["style"] in ("bullet", "numbered") else ""
            yield block | {"text": bullet + text}
        elif block["kind"] == "table":
            yield from _split_table(block | {"caption": text})
        elif block["kind"] == "guide":
            yield block | {"caption": text}
        else:
            figure = _copied_image(block, results, section) if "image" in block else block
            yield figure | {"caption": text, "wide": figure["inches"][0] > COLUMN_INCHES}


def _merged(versions: Mapping[Dataset | None, list[Row]]) -> Iterator[tuple[Dataset | None, Row]]:
    """Every dataset's blocks in reading order. One that is the same for all comes once, with no dataset."""

    def key(block: Row) -> str:
        return json.dumps(block, sort_keys=True)

    counts = [
        Counter(key(block) for block in blocks if not block["is_per_run"])
        for blocks in versions.values()
    ]
    shared = {text for text, count in counts[0].items() if all(c[text] == count for c in counts)}
    placed = []
    for rank, (dataset, blocks) in enumerate(versions.items()):
        shared_before = 0
        for block in blocks:
            if key(block) not in shared:
                placed.append(((shared_before, rank), dataset, block))
                continue
            if rank == 0:
                placed.append(((shared_before, len(versions)), None, block))
            shared_before += 1
    placed.sort(key=lambda entry: entry[0])
    return ((dataset, block) for _, dataset, block in placed)


def _blocks(part: Part, prose: Prose, results: Results) -> Iterator[Row]:
    """The paper's main text has the leading dataset, and its appendix the other featured ones."""
    datasets = [dataset for dataset in results.datasets() if dataset.id in prose.dataset_ids]
    if not datasets and part.file.name == SECTION and prose.notebooks:
        return
    lead = leading(datasets)
    versions: dict[Dataset | None, list[Row]] = {}
    for dataset in [lead, *(other for other in datasets if other is not lead)]:
        blocks, lacks = prose.blocks(dataset)
        if lacks and (blocks or not part.is_included):
            blocks.append(_notice(dataset, has_runs=bool(results.datasets())))
        versions[dataset] = list(_finished(blocks, results, part.name))
    for dataset, block in _merged(versions):
        is_lead = dataset in (None, lead)
        is_repeated = part.title != "Abstract" and (
            block["every_run"] or (dataset and dataset.featured)
        )
        places = (part.division, block["place"])
        yield block | {
            "dataset": dataset.id if dataset else None,
            "in_paper": REPORT not in places and bool(is_lead or is_repeated),
            "appendix": APPENDIX in places or not is_lead,
            "other_run": None if is_lead or not dataset else dataset.name,
        }


def _spare_sections(exports: Mapping[str, Row], bare: Iterable[str]) -> dict[str, Part]:
    """A family that has a notebook and no prose gets its figures and tables, captioned by their names."""
    spare = {}
    for name in exports.keys() & set(bare):
        text = "".join(
            f"{{{{ {item['kind']}({name}.{its_name}) }}}} {its_name.replace('_', ' ').capitalize()}.\n\n"
            for its_name, item in exports[name]["items"].items()
            if item["kind"] in ("figure", "table")
        )
        spare[name] = Part(name, f"The {name} family", Path(SECTION), 1, text, is_included=True)
    return dict(sorted(spare.items()))


def write_sections(
    results: Results,
    source: Path,
    files: Mapping[str, Path],
    families: Iterable[str],
    met: Mapping[str, Mapping[str, bool]],
    say: Callable[[str], None] = print,
) -> None:
    """Writes results/sections. `source` is paper.md, and `files` are the sections that it may include.

    `met` says of each claim which datasets meet it.
    """
    exports = read_exports(results)
    spare = _spare_sections(exports, set(families) - files.keys())
    unused = dict(exports)
    for order, part in enumerate(outline(source, files, spare)):
        prose = Prose(part, exports, met)
        blocks = list(_blocks(part, prose, results))
        # A section that is named for a notebook is about that one, whichever others it quotes.
        notebooks = [part.name] if part.name in exports else prose.notebooks
        is_about_them = part.is_included or part.title not in ("Abstract", "Conclusion")
        its_exports = [exports[name] for name in notebooks if is_about_them]
        first_uses = [unused.pop(each["name"]) for each in its_exports if each["name"] in unused]
        for export in first_uses:
            blocks += [{"kind": "lane_map", "in_paper": False, **m} for m in export["lane_maps"]]
        section = {
            "name": part.name,
            "title": part.title,
            "order": order,
            "division": part.division,
            "families": list(dict.fromkeys(f for each in its_exports for f in each["families"])),
            "blocks": blocks,
        }
        write_whole(results.folder / "sections" / f"{part.name}.json", json.dumps(section))
        for claim in dict.fromkeys(prose.claims):
            for dataset in results.datasets():
                if dataset.origin == "fresh" and met[claim].get(dataset.id) is False:
                    say(f"The {dataset.name} does not meet {claim}, which changes {part.title!r}.")
