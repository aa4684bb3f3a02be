import re
import runpy
import shutil
from itertools import combinations, islice

import nbformat
import pandas as pd
import pytest
from conftest import ROOT, paper_text
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from pypdf import PdfReader

from rooftile.analysis.documents.compose import write_sections
from rooftile.analysis.documents.guards import claims_met
from rooftile.analysis.documents.notebook import execute
from rooftile.analysis.documents.paper import write_paper
from rooftile.analysis.documents.publish import read_sections
from rooftile.analysis.figures.near_roofs import draw_near_roofs
from rooftile.analysis.figures.roofline import Scene, draw_roofline
from rooftile.analysis.figures.style import looks, panels
from rooftile.analysis.tables import tidy
from rooftile.analysis.tables.claims import read_claims
from rooftile.analysis.tables.gathering import Source, gather, write_tables
from rooftile.analysis.tables.results import Results
from rooftile.analysis.tables.roofs import roof, roofline_points
from rooftile.analysis.wording import libraries, tally
from rooftile.errors import RooftileError
from rooftile.runs import store
from rooftile.settings.config import claim_files, load_settings, section_files

PAPER = ROOT / "analysis/paper/paper.md"


def tables(folder, **info):
    sources = []
    for family in ("gemm", "memory"):
        run = store.read_run(shutil.copytree(ROOT / "recorded/h100_sxm" / family, folder / family))
        run.info.update(info)
        sources.append(Source(run, "recorded", lambda _: None))
    write_tables(gather(sources), folder / "tables")
    return Results(folder)


def near_roofs(results, family):
    points = roofline_points(tidy.timings(results, family))
    figure, (axes,) = panels(1, height=2.1)
    draw_near_roofs(axes, results, points)
    figure.draw_without_rendering()
    return figure, axes


def test_each_roofs_name_is_level_with_it_and_clear_of_the_others(tmp_path):
    results = tables(tmp_path)
    figure, axes = near_roofs(results, "gemm")
    heights = {text.get_text().partition(":")[0]: text.xy[1] for text in axes.texts}
    (bf16,) = (height for name, height in heights.items() if "BF16" in name)
    assert bf16 * 1e12 == pytest.approx(
        roof(results.table("roofs"), "recorded", "tensor", "bf16")["per_second"]
    )
    boxes = [text.get_window_extent() for text in axes.texts]
    assert len(boxes) == 3
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert max(box.x1 for box in boxes) <= figure.bbox.x1


def test_every_figure_is_drawn_by_seaborn_in_a_notebook(published):
    sources = {}
    for path in published.glob("results/notebooks/*.ipynb"):
        for cell in nbformat.read(path, 4).cells:
            if any("image/svg+xml" in each.get("data", ()) for each in cell.get("outputs", ())):
                sources.setdefault(path.stem, []).append(cell.source)
    assert sources.keys() == {path.parent.name for path in published.glob("results/figures/*/*")}
    assert [cell for cells in sources.values() for cell in cells if "sns." not in cell] == []


@pytest.mark.parametrize(("gpu", "has_ceiling"), [("h100_sxm", True), ("4090", False)])
def test_an_unknown_gpu_gets_measured_roofs_only(tmp_path, gpu, has_ceiling):
    (dataset,) = tables(tmp_path, gpu=gpu).datasets()
    _, (axes,) = panels(1, height=3)
    points = roofline_points(dataset.timed())
    draw_roofline(axes, Scene("", points, [], dataset.roofs, dataset.origin))
    labels = " ".join(text.get_text() for text in axes.texts)
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "log")
    assert "DRAM 3," in labels
    assert ("ceiling" in labels) == ("ridge" in labels) == has_ceiling
    assert dataset.timed().query("family == 'gemm'")["of_roof"].notna().all() == has_ceiling


def test_each_library_is_named_once_and_beside_its_parts():
    column = ["torch 2.11.0+cu130", "cuDNN 9, frontend 1", "transformers 5, torch 2.11.0", "dnn 3"]
    assert libraries(column) == ["cuDNN 9", "frontend 1", "dnn 3", "torch 2.11.0", "transformers 5"]


def test_wording_follows_the_verdicts():
    assert tally(["slower", "tie", "slower"]) == "tied in 1 case and slower in 2"


def test_the_readmes_results_are_the_recorded_ones(published):
    updated_readme = runpy.run_path(str(ROOT / "scripts/headline.py"))["updated_readme"]
    assert updated_readme(Results(published / "results")) == (ROOT / "README.md").read_text()


def test_a_misspelt_table_or_folder_is_named(published, tmp_path):
    with pytest.raises(RooftileError, match="no table 'benchmark'; did you mean benchmarks"):
        Results(published / "results").table("benchmark")
    with pytest.raises(RooftileError, match=r"has no runs\.csv"):
        Results(tmp_path).datasets()


def test_a_name_that_a_spreadsheet_would_run_is_escaped_in_the_file_alone(tmp_path):
    write_tables({"runs": pd.DataFrame({"run": ["=1+1", "'quoted"]})}, tmp_path / "tables")
    assert "\n'=1+1\n" in (tmp_path / "tables/runs.csv").read_text()
    assert list(Results(tmp_path).table("runs")["run"]) == ["=1+1", "'quoted"]


def test_a_dataset_gives_its_own_rows_as_they_are_in_the_file_now(tmp_path):
    rows = pd.DataFrame({"gpu": ["t4", "b200"], "origin": "fresh", "seed": [1, 2]})
    write_tables({"runs": rows}, tmp_path / "tables")
    b200, t4 = Results(tmp_path).datasets()
    edited = t4.table("runs")
    edited["seed"] = 7
    assert [list(each.table("runs")["seed"]) for each in (t4, b200)] == [[1], [2]]
    write_tables({"runs": rows.assign(seed=[3, 4])}, tmp_path / "tables")
    assert list(t4.table("runs")["seed"]) == [3]


@pytest.mark.usefixtures("forks")
def test_no_gpu_drops_out_of_the_figure_that_compares_them(tmp_path):
    labels = [f"card_{number}" for number in range(9)]
    sources = []
    for label in labels:
        for family in ("memory", "peak", "scan"):
            run = store.read_run(ROOT / "recorded/h100_sxm" / family)
            run.info.update(gpu=label)
            sources.append(Source(run, "recorded"))
    write_tables(gather(sources), tmp_path / "tables")
    notebook = ROOT / "analysis/notebooks/gpus.py"
    execute([notebook], tmp_path / "notebooks", {"results_folder": str(tmp_path)})
    drawn = {path.stem for path in tmp_path.glob("figures/gpus/*.svg")}
    assert drawn == {f"gains_{label}-recorded" for label in labels[1:]}
    assert len(set(islice(looks(), 49))) == 49


def test_a_notebook_runs_again_in_its_own_folder_and_shows_its_figures(published, tmp_path):
    for part in ("tables", "notebooks"):
        shutil.copytree(published / "results" / part, tmp_path / "results" / part)
    folder = tmp_path / "results/notebooks"
    client = NotebookClient(
        nbformat.read(folder / "gemm.ipynb", 4), resources={"metadata": {"path": folder}}
    )
    outputs = [output for cell in client.execute().cells for output in cell.get("outputs", ())]
    assert sum("image/svg+xml" in output.get("data", ()) for output in outputs) >= 2
    shutil.rmtree(tmp_path / "results/tables")
    with pytest.raises(CellExecutionError, match=r"has no runs\.csv"):
        client.execute()


def test_our_paper_leaves_no_sentence_out(published):
    abstract, _, rest = paper_text(published).partition("1 Introduction")
    for subject in ("We audit", "published speedups", "our dense GEMM", "Our attention"):
        assert subject in abstract
    assert "left out of this section" not in abstract + rest
    assert not re.search(r"\b(drawn|Products?)\b", abstract + rest)


def test_the_paper_has_at_most_eight_sections_and_its_abstract_eight_numbers(published):
    results = Results(published / "results")
    abstract, *others = read_sections(results, list(results.folder.glob("sections/*.json")))
    text = " ".join(block["text"] for block in abstract["blocks"] if block["in_paper"])
    assert 0 < len(re.findall(r"(?<![\w.,])\d[\d.,]*", text)) <= 8
    titles = [section["title"] for section in others if section["division"] == "main"]
    assert titles[:2] == ["Introduction", "An audit of published kernels"]
    assert len(titles) <= 8


def test_the_main_text_does_not_grow_with_the_families(published, tmp_path):
    results = Results(shutil.copytree(published / "results", tmp_path / "results"))
    met = claims_met(results, read_claims(*claim_files(load_settings())))

    def last_page_of_the_main_text(files):
        write_sections(results, PAPER, section_files(load_settings()) | files, [], met)
        write_paper(
            results, PAPER, list(results.folder.glob("sections/*.json")), tmp_path / "paper.pdf"
        )
        pages = PdfReader(tmp_path / "paper.pdf").pages
        return next(n for n, page in enumerate(pages) if "\nAppendix" in f"\n{page.extract_text()}")

    (tmp_path / "long.md").write_text("# A family\n" + "A long paragraph. " * 200)
    more = {f"mine{number}": tmp_path / "long.md" for number in range(20)}
    assert last_page_of_the_main_text({}) == last_page_of_the_main_text(more) <= 8
    assert paper_text(published).count("(recorded, ") <= 4


def test_the_paper_counts_only_mutants_whose_every_output_the_usual_checks_saw(published):
    rows = pd.read_csv(published / "results/tables/mutants.csv")
    rows = rows.query("gpu == 'h100_sxm' and honest == False").set_index("name")
    assert "unscaled_dk" not in rows.query("allclose == True").index
    counted = rows.dropna(subset="allclose")
    assert "gemm" in set(counted["family"])
    passed = counted["allclose"].sum()
    paper = paper_text(published)
    assert f"passes {passed} of {len(counted)} " in paper
    assert ("These counts leave out" in paper) == (len(counted) < len(rows))
