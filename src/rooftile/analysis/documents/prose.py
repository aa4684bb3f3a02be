"""Fills one section's prose with one dataset's values, and gives its blocks.

Jinja runs first, and leaves a numbered placeholder for each thing that it would print. Markdown is parsed
next, and only then are the placeholders replaced, so no value is ever read as markup.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, Self

import jinja2
from jinja2 import nodes

from rooftile.analysis.documents import markup
from rooftile.analysis.documents.export import RESERVED, SHARED
from rooftile.analysis.documents.outline import APPENDIX, MAIN, REPORT, Part
from rooftile.analysis.tables.results import Dataset
from rooftile.errors import RooftileError, nearest
from rooftile.runs.store import Row

# These characters are for private use, so no text has them.
_PLACEHOLDER = re.compile("\ue000(\\d+)\ue001")
_LACKING = "\ue002"
_SENTENCE_BREAK = re.compile(r"(?<=[.?!])\s+(?=[^a-z\s])")
_TAG_ON_ITS_OWN_LINE = re.compile(r"^[ \t]*({%(?:(?!%}).)*|{#)(%}|#})[ \t]*\n", re.MULTILINE)


class _Missing(jinja2.Undefined):
    """A value that the dataset lacks. It is false, and so is any comparison with it."""

    __slots__ = ()

    def __str__(self) -> str:
        return _LACKING

    def _itself(self, *_: object) -> Self:
        return self

    def _never(self, _: object) -> bool:
        return False

    def __getattr__(self, name: str) -> Self:
        if name.startswith(("_", "jinja_")):
            raise AttributeError(name)
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _itself  # type: ignore[assignment]
    __truediv__ = __rtruediv__ = __neg__ = __abs__ = __round__ = _itself  # type: ignore[assignment]
    __lt__ = __le__ = __gt__ = __ge__ = _never  # type: ignore[assignment]


_MISSING = _Missing()


class _Quoted:
    """What a value carries into the sentence that quotes it."""

    text: str
    caveat: str
    is_per_run: bool


class _Number(float, _Quoted):
    def __str__(self) -> str:
        return self.text


class _Text(str, _Quoted):
    pass


def _quoted(text: str, number: float | None, caveat: str, is_per_run: bool) -> _Quoted:
    value = _Text(text) if number is None else _Number(number)
    value.text = text
    value.caveat = caveat
    value.is_per_run = is_per_run
    return value


def _counted(count: Any, noun: str) -> object:
    """The filter in `{{ cases | counted("case") }}`."""
    if not isinstance(count, _Number):
        return count
    text = f"{count.text} {noun}" if float(count) == 1 else f"{count.text} {noun}s"
    return _quoted(text, None, count.caveat, count.is_per_run)


@dataclass(frozen=True)
class _Float:
    """An exported figure or table."""

    name: str
    kind: str
    entry: Row
    is_per_run: bool


@dataclass(frozen=True)
class _Opening:
    """What opens a paragraph, and says what kind of block it is and where that goes."""

    kind: str
    place: str = MAIN
    every_run: bool = False
    item: _Float | _Missing | None = None
    options: Row = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.place not in (MAIN, APPENDIX, REPORT):
            raise RooftileError(f"a place is 'main', 'appendix' or 'report', not {self.place!r}")
        needs_item = self.kind in ("figure", "table") and self.item is not _MISSING
        if needs_item and not (isinstance(self.item, _Float) and self.item.kind == self.kind):
            raise RooftileError(f"{self.kind}() takes a {self.kind} that a notebook exported")


@dataclass(frozen=True)
class _Reference:
    item: str


def _figure(item: _Float | _Missing, place: str = MAIN, every_run: bool = False) -> _Opening:
    return _Opening("figure", place, every_run, item)


def _table(
    item: _Float | _Missing,
    place: str = MAIN,
    every_run: bool = False,
    wide: bool = False,
    look_up: bool = False,
    keys: int = 1,
    most_columns: int | None = None,
) -> _Opening:
    options = {"wide": wide, "look_up": look_up, "keys": keys, "most_columns": most_columns}
    return _Opening("table", place, every_run, item, options)


def _place(place: str = MAIN, every_run: bool = False) -> _Opening:
    return _Opening("text", place, every_run)


def _ref(item: _Float | _Missing) -> _Reference | _Missing:
    if isinstance(item, _Missing):
        return item
    if not isinstance(item, _Float):
        raise RooftileError("ref() takes a figure or a table that a notebook exported")
    return _Reference(item.name)


def _item(name: str, item: Row, dataset: Dataset | None) -> object:
    """What prose sees of one exported item."""
    is_per_run = SHARED not in item["datasets"]
    entry = item["datasets"].get(dataset.id if dataset and is_per_run else SHARED)
    if entry is None:
        return _MISSING
    if item["kind"] in ("figure", "table"):
        return _Float(name, item["kind"], entry, is_per_run)
    records = []
    for row in entry["rows"]:
        values = {
            column: _quoted(cell["text"], cell["number"], entry["caveat"], is_per_run)
            for column, cell in row.items()
            if cell
        }
        records.append(SimpleNamespace(**(dict.fromkeys(row, _MISSING) | values)))
    return records if item["kind"] == "records" else records[0]


class Prose:
    """One section's source. Every name in it is checked, whichever branches a dataset takes.

    `met` has, for each claim, whether each dataset that tested it meets it.
    """

    def __init__(
        self, part: Part, exports: Mapping[str, Row], met: Mapping[str, Mapping[str, bool]]
    ) -> None:
        self._part = part
        self._exports = exports
        self._met = met
        self._printed: list[object] = []
        self.notebooks: list[str] = []
        self.claims: list[str] = []
        # Those that have something that the section quotes.
        self.dataset_ids: set[str] = set()
        environment = jinja2.Environment(undefined=jinja2.StrictUndefined, finalize=self._print)
        environment.filters["counted"] = _counted
        # A tag on a line of its own must not end the paragraph, so the line's end moves into the tag.
        source = _TAG_ON_ITS_OWN_LINE.sub("\\1\n\\2", part.text)
        try:
            tree = environment.parse(source)
            self._check_names(tree)
            self._template = environment.from_string(tree)
        except jinja2.TemplateSyntaxError as error:
            raise self._error(str(error.message), error.lineno) from None

    def _error(self, message: str, line: int | None = None) -> RooftileError:
        if line is None:
            return RooftileError(f"{self._part.file}, under {self._part.title!r}: {message}")
        return RooftileError(
            f"{self._part.file}, line {self._part.first_line + line - 1}: {message}"
        )

    def _require(self, name: str, known: Any, what: str, node: nodes.Node) -> None:
        if name not in known:
            choices = f"there are {', '.join(known)}" if known else "there are none"
            advice = nearest(name, known).strip() or choices
            raise self._error(f"there is no {what} {name!r}; {advice}", node.lineno)

    def _check_names(self, tree: nodes.Template) -> None:
        names = list(tree.find_all(nodes.Name))
        own = {node.name for node in names if node.ctx != "load"} | {"loop"}
        for node in names:
            if node.name not in own:
                self._require(node.name, [*self._exports, *RESERVED], "notebook or function", node)
        for access in tree.find_all(nodes.Getattr):
            match access.node:
                case nodes.Name(name=notebook) if notebook in self._exports.keys() - own:
                    items = self._exports[notebook]["items"]
                    self._require(access.attr, items, f"item of {notebook} named", access)
                    self.dataset_ids.update(items[access.attr]["datasets"])
                    if notebook not in self.notebooks:
                        self.notebooks.append(notebook)
                case nodes.Getattr(node=nodes.Name(name=notebook), attr=name) if (
                    notebook not in own
                ):
                    if item := self._exports.get(notebook, {"items": {}})["items"].get(name):
                        what = f"value of {notebook}.{name} named"
                        self._require(access.attr, item["columns"], what, access)
        for call in tree.find_all(nodes.Call):
            match call:
                case nodes.Call(node=nodes.Name(name="holds"), args=[nodes.Const(value=claim)]):
                    self._require(claim, self._met, "claim", call)
                    self.dataset_ids.update(self._met[claim])
                    self.claims.append(claim)

    @jinja2.pass_context
    def _print(self, _: object, value: object) -> str:
        """It takes the context only so that Jinja does not call it while compiling."""
        if isinstance(value, _Float):
            raise RooftileError(
                f"write {value.kind}({value.name}) to show it, or ref({value.name})"
            )
        if isinstance(value, SimpleNamespace):
            raise RooftileError(f"quote one of the values {', '.join(vars(value))}, and not all")
        if not isinstance(value, _Quoted | _Opening | _Reference):
            text = str(value)
            value = _MISSING if _LACKING in text else _quoted(text, None, "", False)
        self._printed.append(value)
        return f"\ue000{len(self._printed) - 1}\ue001"

    def _names(self, dataset: Dataset | None) -> dict[str, object]:
        def holds(claim: str) -> bool:
            return bool(dataset and self._met[claim].get(dataset.id))

        names: dict[str, object] = {
            "gpu": _quoted(dataset.name, None, "", True) if dataset else _MISSING,
            "measured": dataset is not None,
            "holds": holds,
            "figure": _figure,
            "table": _table,
            "ref": _ref,
            "place": _place,
            "guide": lambda: _Opening("guide"),
        }
        for notebook in self.notebooks:
            items = self._exports[notebook]["items"].items()
            seen = {name: _item(f"{notebook}.{name}", item, dataset) for name, item in items}
            names[notebook] = SimpleNamespace(**seen)
        return names

    def blocks(self, dataset: Dataset | None) -> tuple[list[Row], bool]:
        """The blocks, and whether anything was left out for want of a measurement."""
        self._printed = []
        try:
            markdown = self._template.render(self._names(dataset))
            blocks = [
                block for paragraph in markup.paragraphs(markdown) for block in self._set(paragraph)
            ]
        except (RooftileError, jinja2.TemplateError, TypeError, ArithmeticError, KeyError) as error:
            raise self._error(str(error)) from None
        lacks = any(
            _MISSING is (value.item if isinstance(value, _Opening) else value)
            for value in self._printed
        )
        return blocks, lacks

    def _printed_in(self, source: str) -> list[object]:
        return [self._printed[int(number)] for number in _PLACEHOLDER.findall(source)]

    def _set(self, paragraph: markup.Paragraph) -> Iterator[Row]:
        source = paragraph.source
        opening = _Opening("image" if paragraph.image else "text")
        first = _PLACEHOLDER.match(source)
        if first and isinstance(printed := self._printed[int(first[1])], _Opening):
            opening = printed
            source = source[first.end() :].strip()
        item = opening.item
        if isinstance(item, _Missing):
            return
        source = self._with_what_was_measured(source, item.entry["caveat"] if item else "")
        if not source and opening.kind == "text":
            return
        if paragraph.style in ("code", "equation"):
            spans = [{"kind": "text", "text": source}]
        else:
            spans = list(markup.spans(source))
        spans = [filled for span in spans for filled in self._filled(span, paragraph.style)]
        quoted = [*self._printed_in(source), item]
        block = {
            "kind": opening.kind,
            "style": paragraph.style,
            "spans": spans,
            "place": opening.place,
            "every_run": opening.every_run,
            "is_per_run": any(getattr(value, "is_per_run", False) for value in quoted),
            **opening.options,
        }
        if item:
            block |= {"item": item.name, **item.entry}
        if paragraph.image:
            block["image"] = str(self._part.file.parent / paragraph.image)
        yield block

    def _with_what_was_measured(self, source: str, its_caveat: str) -> str:
        """Drops each sentence that lacks a value. A caveat follows the last sentence that needs it."""
        sentences = [
            sentence
            for sentence in _SENTENCE_BREAK.split(source)
            if sentence and not any(value is _MISSING for value in self._printed_in(sentence))
        ]
        last_use = {}
        for index, sentence in enumerate(sentences):
            for value in self._printed_in(sentence):
                if isinstance(value, _Quoted) and value.caveat:
                    last_use[value.caveat] = index
        if its_caveat:
            sentences = sentences or [""]
            last_use[its_caveat] = len(sentences) - 1
        if not last_use and len(sentences) == len(_SENTENCE_BREAK.split(source)):
            return source
        for caveat, index in last_use.items():
            sentences[index] += f" {self._print(None, caveat)}"
        return " ".join(sentences)

    def _filled(self, span: Row, style: str) -> Iterator[Row]:
        """Text and placeholders alternate in the span."""
        text = ""
        for index, piece in enumerate(_PLACEHOLDER.split(span["text"])):
            value = self._printed[int(piece)] if index % 2 else piece
            if isinstance(value, _Opening):
                raise RooftileError(
                    "figure(), table() and place() must open a paragraph; leave an empty line before"
                )
            if isinstance(value, _Reference):
                yield span | {"text": text}
                yield {"kind": "ref", "text": value.item}
                text = ""
            elif index % 2 and (span["kind"] == "math" or style == "equation"):
                # Typst evaluates a formula, so a value enters it as a string.
                text += '"' + str(value).replace("\\", "\\\\").replace('"', '\\"') + '"'
            else:
                text += str(value)
        yield span | {"text": text}
