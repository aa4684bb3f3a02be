"""A paper's text, with the values that a notebook exported, as a PDF, a report and LaTeX."""

import shutil
import subprocess

import pandas as pd
import pytest
import seaborn as sns
from conftest import ROOT, altered, pdf_text, pdflatex
from prose_cases import FRONT, composed

from rooftile.analysis.documents.export import Export
from rooftile.analysis.documents.guards import claims_met
from rooftile.analysis.documents.latex import write_latex
from rooftile.analysis.documents.paper import write_paper
from rooftile.analysis.documents.publish import write_report
from rooftile.analysis.figures.drawing import draw
from rooftile.analysis.tables.claims import check_claims, read_claims
from rooftile.analysis.tables.gathering import Source, gather, write_table, write_tables
from rooftile.analysis.tables.results import Results
from rooftile.errors import RooftileError
from rooftile.runs import store

HOSTILE = '<script>x</script> #panic("no") $\\frac$ *bold* {{ 7 }} [@key] 5% a_b & c'
RECORDED = "h100_sxm-recorded"
FRESH = "h100_sxm-fresh"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The recorded memory family, a fresh run whose copy is a tenth slower, and the export `mine`."""
    folder = tmp_path_factory.mktemp("exported")
    recorded = store.read_run(ROOT / "recorded/h100_sxm/memory")
    sources = [Source(recorded, "recorded"), Source(altered(folder, factor=1.1), "fresh")]
    write_tables(gather(sources), folder / "tables")
    export = Export(Results(folder), "mine")
    speeds = pd.DataFrame({"dataset_id": [FRESH, RECORDED], "gain": [0.25, 0.5], "old": [None, 3]})
    export.values("speed", speeds, gain=".0%")
    export.values("odd", {"name": HOSTILE})
    export.table("names", pd.DataFrame({HOSTILE: [HOSTILE, None], "Count": [1, 2000]}))
    rows = pd.DataFrame({"x": [1, 2], HOSTILE: [3, 4]})
    export.figure("line", draw(lambda rows: sns.lineplot(rows, x="x", y=HOSTILE), rows))
    export.save()
    return folder


@pytest.fixture
def results(exported, tmp_path):
    return Results(shutil.copytree(exported, tmp_path, dirs_exist_ok=True))


@pytest.fixture
def met(results):
    claims = read_claims(ROOT / "kernels/memory/claims.yaml")
    write_table(check_claims(results, claims), results.folder / "tables/claims.csv")
    return claims_met(results, claims)


def texts(blocks, dataset):
    return [block["text"] for block in blocks if block["dataset"] in (dataset, None)]


def test_each_run_gets_its_own_values_and_the_fresh_one_leads(results):
    blocks = composed(results, "# Gains\nWe gain {{ mine.speed.gain }}.\n\nThat is all.")
    assert texts(blocks, FRESH) == ["We gain 25%.", "That is all."]
    assert texts(blocks, RECORDED) == ["We gain 50%.", "That is all."]
    assert [b["text"] for b in blocks if not b["appendix"]] == texts(blocks, FRESH)


def test_a_sentence_whose_value_was_not_measured_is_left_out_and_that_is_said(results):
    blocks = composed(results, "# Gains\nFirst. It was {{ mine.speed.old }} once. Last.")
    assert texts(blocks, RECORDED) == ["First. It was 3.00 once. Last."]
    kept, notice = texts(blocks, FRESH)
    assert kept == "First. Last."
    assert notice.startswith("What was not measured on the H100 SXM")


def test_a_guarded_sentence_follows_its_claim(results, met):
    text = '# Copy\n{% if holds("copy_is_a_limit") %}\nIt is.\n{% else %}\nIt is not.\n{% endif %}'
    blocks = composed(results, text, met)
    assert texts(blocks, RECORDED) == ["It is."]
    assert texts(blocks, FRESH) == ["It is not."]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{{ mien.speed.gain }}", "line 6: there is no notebook or function 'mien'; did you mean"),
        ("{% if false %}{{ mine.sped.gain }}{% endif %}", "line 6: .* 'sped'; did you mean speed"),
        ("{{ mine.speed.gian }}", "line 6: there is no value of mine.speed named 'gian'"),
        ('{% if holds("copy_is_limit") %}{% endif %}', "line 6: there is no claim"),
        ("{{ mine.speed.gain", "line 6: unexpected end"),
        ("{{ mine.line }}", r"write figure\(mine.line\) to show it"),
        ("{{ figure(mine.names) }}", r"figure\(\) takes a figure"),
        ("See {{ figure(mine.line) }}", "must open a paragraph"),
        ('{% include "absent" %}', "line 6: there is no section 'absent'"),
        ("![A sketch](absent.png)", "absent.png, which is no SVG, PNG or JPEG file"),
    ],
)
def test_a_mistake_in_the_text_is_named(results, line, message):
    with pytest.raises(RooftileError, match=message):
        composed(results, f"# Gains\n\n{line}", {"copy_is_a_limit": {}})


def test_a_text_from_windows_reads_like_the_clean_one(results):
    text = "# Gains\n{% if measured %}\nWe gain\n{{ mine.speed.gain }}.\n{% endif %}\n\n- One\n"
    clean = composed(results, text)
    front = "\ufeff" + FRONT.replace("\n", "\r\n")
    assert composed(results, text.replace("\n", "\r\n"), front=front) == clean


def test_users_text_stays_text(results, tmp_path):
    text = "# Names\nIt is {{ mine.odd.name }}.\n\n{{ table(mine.names) }} A.\n\n{{ figure(mine.line) }} B."
    composed(results, text)
    sections = list(tmp_path.glob("sections/*.json"))
    write_paper(results, tmp_path / "paper.md", sections, tmp_path / "paper.pdf")
    write_report(results, sections, tmp_path / "report.html", HOSTILE)
    paper = pdf_text(tmp_path / "paper.pdf")
    assert paper.replace(" ", "").count(HOSTILE.replace(" ", "")) == 3
    assert "See Table 1 and Figure 1" in paper
    assert "<script>x" not in (tmp_path / "report.html").read_text()


def manuscript(folder, body):
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\input{elsewhere/results}"
    return pdflatex(folder, preamble + r"\begin{document}" + body + r"\end{document}")


def test_latex_sets_each_kind_of_export_from_any_folder(results, met, tmp_path):
    write_latex(results, met, tmp_path / "latex")
    shutil.move(tmp_path / "latex", tmp_path / "elsewhere")
    body = r"""
        \section{Fresh \result{mine.speed.gain}}
        Recorded \result[h100_sxm-recorded]{mine.speed.gain}. Old \result{mine.speed.old}.
        \ifholds{copy_is_a_limit}{Yes}{No} \ifholds[h100_sxm-recorded]{copy_is_a_limit}{Yes}{No}

        \result{mine.odd.name}

        \resulttable{mine.names}

        \resultfigure{mine.line}
    """
    text = manuscript(tmp_path, body)
    for expected in ("Fresh 25%", "Recorded 50%.", "Old [not measured].", "No Yes", "2,000"):
        assert expected in text
    assert text.count("<script>x</script>") == 3
    assert "mine-line.pdf" in (tmp_path / "main.log").read_text().replace("\n", "")


@pytest.mark.parametrize(
    "call", [r"\result{mine.speed.gian}", r"\result[h300]{gpu}", r"\ifholds{absent}{}{}"]
)
def test_a_misspelt_name_stops_latex(results, met, tmp_path, call):
    write_latex(results, met, tmp_path / "elsewhere")
    with pytest.raises(subprocess.CalledProcessError) as raised:
        manuscript(tmp_path, call)
    assert "Package rooftile Error: There is no" in raised.value.stdout
