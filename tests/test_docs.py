"""The docs name what the package exports, and their links lead somewhere."""

import inspect
import re

import pytest
from conftest import ROOT

import rooftile

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    ("module", "page"), [("rooftile.spec", "python.md"), ("rooftile.torch", "torch.md")]
)
def test_every_exported_name_is_in_its_reference(module, page):
    names = pytest.importorskip(module, exc_type=ImportError).__all__
    assert set(names) <= set(re.findall(r"`(\w+)[`(]", (ROOT / "docs" / page).read_text()))


@pytest.mark.parametrize("name", rooftile.__all__)
def test_the_reference_has_each_functions_parameters(name):
    (listed,) = re.findall(rf"`{name}\((.*?)\)`", (ROOT / "docs/python.md").read_text())
    assert re.findall(r"\w+", listed) == list(inspect.signature(getattr(rooftile, name)).parameters)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    without_code = re.sub(r"`[^`\n]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!http)([^)# ]*)#?([^) ]*)\)", without_code):
        text = (page.parent / path if path else page).read_text()
        headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
        assert anchor in (
            "",
            *(re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings),
        )
