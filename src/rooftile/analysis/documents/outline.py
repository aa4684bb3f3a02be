"""Reads paper.md, which has the title and the authors, and puts the sections in their order."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from rooftile.errors import RooftileError, nearest
from rooftile.settings.schemas import TextLoader, check

MAIN = "main"
APPENDIX = "appendix"
REPORT = "report"
# These headings start no section, but say where the sections after them go.
_DIVISIONS = {"Appendix": APPENDIX, "Report": REPORT}
_THE_REST = "*"
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?\n)---[ \t]*(\n|\Z)", re.DOTALL)
_HEADING = re.compile(r"# +(.*\S)\s*")
_INCLUDE = re.compile(r"""\s*{% *include +["'](.+)["'] *%}\s*""")
_COMMENT = re.compile(r"{#.*?#}", re.DOTALL)
_TEXT = {"type": "string", "description": "text; put it in quotes if it has a colon"}
_FRONT_SCHEMA = {
    "type": "object",
    "description": "`key: value` lines",
    "additionalProperties": False,
    "required": ["title"],
    "properties": {
        "title": _TEXT,
        "authors": {"type": "array", "items": _TEXT, "description": "a list, as in [Ada, Grace]"},
        "affiliation": _TEXT,
        "bibliography": _TEXT,
        "columns": {"enum": ["1", "2"], "description": "1 or 2"},
    },
}


@dataclass(frozen=True)
class Part:
    """The source of one section. One with no title continues the section before it."""

    name: str
    title: str
    file: Path
    first_line: int
    text: str
    division: str = REPORT
    is_included: bool = False


@dataclass(frozen=True)
class FrontMatter:
    title: str
    authors: list[str]
    affiliation: str
    bibliography: Path | None
    columns: int


@dataclass(frozen=True)
class _Include:
    name: str
    line: int


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise RooftileError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise RooftileError(f"cannot read {path}: it is not UTF-8 text") from error


def front_matter(source: Path) -> FrontMatter:
    found = _FRONT_MATTER.match(_read(source))
    if not found:
        raise RooftileError(f"{source} must start with `title: ...` between two lines of ---")
    try:
        fields = yaml.load(found[1], TextLoader)
    except yaml.YAMLError as error:
        raise RooftileError(
            f"{source}: cannot read the lines between the ---; put a title that has a colon in quotes. {error}"
        ) from error
    check(fields, _FRONT_SCHEMA, source)
    bibliography = source.parent / fields["bibliography"] if "bibliography" in fields else None
    if bibliography and not bibliography.is_file():
        raise RooftileError(f"{source}, bibliography: there is no file {bibliography}")
    return FrontMatter(
        title=fields["title"],
        authors=fields.get("authors", []),
        affiliation=fields.get("affiliation", ""),
        bibliography=bibliography,
        columns=int(fields.get("columns", 2)),
    )


def _blanked(match: re.Match[str]) -> str:
    """Keeps the lines' numbers."""
    return "\n" * match[0].count("\n")


def _as_tags(comment: re.Match[str]) -> str:
    """An empty comment on each of its lines, so that a heading or an include in it does not count."""
    return "\n".join(["{##}"] * (comment[0].count("\n") + 1))


def _pieces(file: Path) -> Iterator[Part | _Include]:
    """The file, cut at its headings and its includes."""
    text = _COMMENT.sub(_as_tags, _FRONT_MATTER.sub(_blanked, _read(file)))
    title = ""
    first_line = 1
    lines: list[str] = []
    is_code = False

    def finished() -> Iterator[Part]:
        body = "\n".join(lines) + "\n"
        if title or _COMMENT.sub("", body).strip():
            name = re.sub(r"\W+", "_", title.lower()).strip("_") or "section"
            yield Part(name, title, file, first_line, body)

    for number, line in enumerate(text.split("\n"), start=1):
        is_code ^= line.startswith("```")
        heading = _HEADING.fullmatch(line)
        include = _INCLUDE.fullmatch(line)
        if is_code or not (heading or include):
            lines.append(line)
            continue
        yield from finished()
        title = heading[1] if heading else ""
        first_line = number + 1
        lines = []
        if include:
            yield _Include(include[1], number)
    yield from finished()


def _included(name: str, file: Path, division: str) -> Iterator[Part]:
    for piece in _pieces(file):
        if isinstance(piece, _Include):
            raise RooftileError(f"{file}, line {piece.line}: only paper.md may include a section")
        yield replace(piece, name=name, division=division, is_included=True)


def outline(source: Path, sections: Mapping[str, Path], spare: Mapping[str, Part]) -> list[Part]:
    """Every section in order. `sections` are the files that may be included, by name.

    `spare` has sections with no file. Those and the files that paper.md does not name go where it
    includes "*", or else in the report alone.
    """
    pieces = list(_pieces(source))
    named = [piece.name for piece in pieces if isinstance(piece, _Include)]
    if _THE_REST not in named:
        pieces += [Part("report", "Report", source, 0, ""), _Include(_THE_REST, 0)]
    known = [*sections, *spare]
    division = MAIN
    parts: list[Part] = []
    for piece in pieces:
        if isinstance(piece, Part):
            division = _DIVISIONS.get(piece.title, division)
            parts.append(replace(piece, division=division))
            continue
        where = f"{source}, line {piece.line}"
        if named.count(piece.name) > 1:
            raise RooftileError(f"{where}: the section {piece.name!r} is included twice")
        if piece.name not in (*known, _THE_REST):
            raise RooftileError(
                f"{where}: there is no section {piece.name!r}; {nearest(piece.name, known)}"
                f"it would be {source.parent}/sections/{piece.name}.md, or a family's section.md"
            )
        the_rest = [name for name in known if name not in named]
        for name in the_rest if piece.name == _THE_REST else [piece.name]:
            if name in sections:
                parts += _included(name, sections[name], division)
            else:
                parts.append(replace(spare[name], division=division))
    return list(_completed(parts))


def _completed(parts: list[Part]) -> Iterator[Part]:
    """Each with a title, and with a name of its own. An included one keeps its file's name."""
    title = ""
    taken = {part.name for part in parts if part.is_included}
    seen: set[str] = set()
    for number, part in enumerate(parts):
        title = part.title or title
        if not title:
            raise RooftileError(f"{part.file}: start its text with a heading, as in `# Abstract`")
        is_free = part.name not in seen and (part.is_included or part.name not in taken)
        name = part.name if is_free else f"{part.name}_{number}"
        seen.add(name)
        yield replace(part, name=name, title=title)
