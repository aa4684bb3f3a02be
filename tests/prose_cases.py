"""Composes a text as the workflow composes paper.md, without the workflow."""

import json

from rooftile.analysis.documents.compose import write_sections

FRONT = "---\ntitle: A Title\n---\n"


def composed(results, text, met=None, front=FRONT):
    """Writes paper.md and its sections under the results, and gives the blocks in order."""
    source = results.folder / "paper.md"
    source.write_bytes((front + text).encode())
    write_sections(results, source, {}, [], met or {})
    sections = [json.loads(path.read_bytes()) for path in results.folder.glob("sections/*.json")]
    sections.sort(key=lambda section: section["order"])
    return [block for section in sections for block in section["blocks"]]
