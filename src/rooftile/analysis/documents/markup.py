"""Turns Markdown into paragraphs of styled spans, which Typst sets without reading them as markup."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin

from rooftile.errors import RooftileError
from rooftile.runs.store import Row

_PARSER = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["code", "lheading"])
# So that "$5 and $6" stays text.
_PARSER.use(dollarmath_plugin, allow_space=False, allow_digits=False, allow_labels=False)
_CITATIONS = re.compile(r"\[(@[\w:.-]+(?:[;,]\s*@[\w:.-]+)*)\]")
_UNSUPPORTED = {
    "table_open": "a Markdown table cannot be set; export the table from a notebook",
    "blockquote_open": "a quotation that starts with > cannot be set",
}


@dataclass(frozen=True)
class Paragraph:
    """`style` is plain, heading, bullet, numbered, code, equation or image."""

    style: str
    source: str
    image: str = ""


def paragraphs(markdown: str) -> Iterator[Paragraph]:
    lists = []
    style = "plain"
    for token in _PARSER.parse(markdown):
        if token.type in _UNSUPPORTED:
            raise RooftileError(_UNSUPPORTED[token.type])
        if token.type == "bullet_list_open":
            lists.append("bullet")
        elif token.type == "ordered_list_open":
            lists.append("numbered")
        elif token.type.endswith("_list_close"):
            lists.pop()
        elif token.type == "heading_open":
            style = "heading"
        elif token.type == "paragraph_open":
            style = lists[-1] if lists else "plain"
        elif token.type == "fence":
            yield Paragraph("code", token.content.rstrip("\n"))
        elif token.type == "math_block":
            yield Paragraph("equation", token.content.strip())
        elif token.type == "inline":
            children = token.children or []
            if [child.type for child in children] == ["image"]:
                address = _PARSER.normalizeLinkText(str(children[0].attrs["src"]))
                yield Paragraph("image", children[0].content, address)
            else:
                yield Paragraph(style, token.content)


def spans(source: str) -> Iterator[Row]:
    """Each has a `kind`, which is text, code, math or cite, its `text`, and its styles."""
    styles: Row = {}
    (inline,) = _PARSER.parseInline(" ".join(source.split("\n")))
    for token in inline.children or ():
        style, _, edge = token.type.rpartition("_")
        if edge == "open":
            styles[style] = token.attrs.get("href", True)
        elif edge == "close":
            styles.pop(style, None)
        elif edge == "inline":
            yield {"kind": style, "text": token.content, **styles}
        elif token.type == "image":
            raise RooftileError("an image must be a paragraph of its own")
        else:
            # Text and citations alternate.
            for index, piece in enumerate(_CITATIONS.split(token.content)):
                if index % 2:
                    keys = re.findall(r"@([\w:.-]+)", piece)
                    yield from ({"kind": "cite", "text": key} for key in keys)
                elif piece:
                    yield {"kind": "text", "text": piece, **styles}
