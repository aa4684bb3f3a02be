"""The report, in a real browser."""

import re
import shutil
from functools import cache
from urllib.parse import parse_qsl, urlencode

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, altered, snakemake, succeeded
from playwright.sync_api import expect, sync_playwright

from rooftile.analysis.documents.publish import write_report
from rooftile.analysis.statistics import geometric_mean
from rooftile.analysis.tables.claims import check_claims, read_claims
from rooftile.analysis.tables.gathering import Source, gather, write_table, write_tables
from rooftile.analysis.tables.results import Results
from rooftile.runs import store

pytestmark = pytest.mark.xdist_group("published")
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}
POINT = {
    "family": "gemm",
    "problem": "gemm_bf16",
    "kernel": "gemm/auto",
    "regime": "cold",
    "case": "m=4096 n=4096 k=4096",
}
CENTRES = """() => [...document.querySelectorAll('.scatterlayer .point')]
    .map(point => point.getBoundingClientRect()).map(box => [box.x + box.width / 2, box.y + box.height / 2])"""

# A press at each place, all in one call, and the points that are then listed.
PICKED_AT = """places => places.flatMap(([clientX, clientY]) => {
    const target = document.elementFromPoint(clientX, clientY);
    for (const name of ['pointerdown', 'pointerup']) {
        target.dispatchEvent(new PointerEvent(name, {clientX, clientY, bubbles: true}));
    }
    return [...document.querySelectorAll('.picked a')].map(link => link.textContent);
})"""
# The tables that scroll sideways, and the words that reach past their chart.
CLIPPED = """() => [
    ...[...document.querySelectorAll('main .table .scroll')].filter(part => part.scrollWidth > part.clientWidth),
    ...[...document.querySelectorAll('.plot text')].filter(text => {
        const [own, plot] = [text, text.closest('.plot')].map(part => part.getBoundingClientRect());
        return own.width && (own.left < plot.left - 1 || own.right > plot.right + 1);
    }),
].map(part => part.textContent.slice(0, 60))"""


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture(scope="module")
def pages(browser, published, tmp_path_factory):
    """A tab for each device and file, since the whole report takes seconds to load."""
    alone = shutil.copy(published / "results/report.html", tmp_path_factory.mktemp("report"))
    faults = []

    @cache
    def window_of(width):
        return browser.new_context(offline=True, **(PHONE if width == 390 else DESKTOP))

    @cache
    def page_of(width, file):
        page = window_of(width).new_page()
        page.on("pageerror", faults.append)
        page.on("requestfailed", faults.append)
        page.goto(f"file://{file or alone}")
        return page

    return page_of, faults


@pytest.fixture
def visit(pages):
    """Opens a view of a copy of the report that has nothing beside it, with no network."""
    page_of, faults = pages
    faults.clear()

    def opened(device=DESKTOP, file=None, **address):
        page = page_of(device["viewport"]["width"], file)
        page.bring_to_front()
        # By way of another view, so that nothing of the last test's is left.
        for fields in ({"view": "failures"}, {"view": "summary", **address}):
            page.evaluate("address => location.assign(address)", f"#{urlencode(fields)}")
            settled(page)
        return page

    yield opened
    assert not faults


def settled(page):
    page.evaluate("new Promise(done => setTimeout(() => requestAnimationFrame(done)))")
    expect(page.locator(".plot:not([data-ready])")).to_have_count(0)
    return page


@pytest.fixture(scope="module")
def timings(published):
    return pd.read_csv(published / "results/tables/benchmarks.csv")


def column(page, heading):
    return page.locator(f"main td[data-heading='{heading}']").all_text_contents()


def follow(page, link):
    link.click()
    return settled(page)


def saved_csv(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").first.click()
    return pd.read_csv(download.value.path())


def axes(page):
    return page.evaluate("[...chart.layout.xaxis.range, ...chart.layout.yaxis.range]")


def test_the_summary_fits_one_screen_and_shows_the_worst_loss(visit, timings):
    page = visit()
    rows = timings.query(
        "gpu == 'h100_sxm' and kernel == 'gemm/auto' and problem == 'gemm_held_out'"
    )
    even = rows[rows["case"].str.contains("[02468]$")]["speedup"]
    line = page.locator("main tr", has_text="gemm_held_out").inner_text()
    assert f"{geometric_mean(even):.3f}" in line
    assert f"{even.min():.3f}" in line
    assert page.locator("#chart .ytick").count() <= timings["family"].nunique()
    box = page.locator("#chart").bounding_box()
    assert box["y"] + box["height"] <= 800
    assert page.evaluate("Object.keys(Plotly.PlotSchema.get().traces)") == ["scatter"]


def test_every_point_of_the_roofline_can_be_pointed_at(visit, timings):
    page = visit(view="roofline")
    rows = timings.query(
        "gpu == 'h100_sxm' and regime == 'cold' and status == 'ok' and ops > 0 and role != 'limit'"
    )
    centres = page.evaluate(CENTRES)
    assert len(centres) == len(rows)
    places = list({(round(x / 10) * 10, round(y / 10) * 10) for x, y in centres})
    listed = {text.partition(":")[0] for text in page.evaluate(PICKED_AT, places)}
    assert listed == {f"{row.kernel}, {row.problem}, {row.case}" for row in rows.itertuples()}


def test_a_tip_names_the_point_and_stays_on_the_screen(visit, timings):
    page = visit(view="roofline", kernel="gemm/auto", type="E4M3")
    rows = timings.query("gpu == 'h100_sxm' and kernel == 'gemm/auto' and dtype == 'e4m3'")
    rightmost = rows.loc[(rows["ops"] / rows["bytes"]).idxmax()]
    page.mouse.move(*max(page.evaluate(CENTRES)))
    assert rightmost["case"] in page.inner_text("#tip")
    assert f"{rightmost['of_roof']:.1%} of the compute roof" in page.inner_text("#tip")
    box = page.locator("#tip").bounding_box()
    assert 0 <= box["x"] <= 1280 - box["width"]


def test_the_axes_follow_the_filter_and_a_zoom_has_a_link_and_a_way_back(visit, timings):
    page = visit(view="roofline")
    everything = axes(page)
    page.select_option("#family", "gemm")
    filtered = axes(settled(page))
    least = np.log10(timings.query("family == 'gemm'").eval("ops / bytes").min())
    assert everything[0] < least - 1 < filtered[0] < least
    top = page.locator("#chart").bounding_box()["y"]
    page.mouse.move(500, top + 15)
    page.mouse.down()
    page.mouse.move(900, top + 250, steps=3)
    page.mouse.up()
    page.wait_for_url(re.compile("zoom="))
    zoomed = axes(settled(page))
    assert filtered[0] < zoomed[0] < zoomed[1] < filtered[1]
    name = page.locator(".shape-group", has_text="FP16 tensor")
    label = name.locator("text").bounding_box()
    line = name.locator("path").bounding_box()
    assert abs(label["y"] + label["height"] - line["y"]) < 8
    page.reload()
    assert axes(settled(page)) == zoomed
    page.go_back()
    assert axes(settled(page)) == filtered
    page.go_forward()
    settled(page).mouse.dblclick(700, 400)
    page.wait_for_url(lambda url: "zoom=" not in url)
    settled(page).mouse.dblclick(700, 400)
    assert axes(settled(page)) == filtered


def test_back_shows_the_gpu_that_it_names(visit, timings):
    page = visit(view="family", family="gemm")
    page.select_option("#gpu", "h200-recorded")
    page.goto("about:blank")
    page.go_back()
    rows = timings.query(
        "gpu == 'h200' and kernel == 'gemm/auto' and problem == 'gemm_f16_f32' and regime == 'cold'"
    )
    assert settled(page).input_value("#gpu") == "h200-recorded"
    assert [text.split()[0] for text in column(page, "Speed over it")] == [
        f"{s:.3f}" for s in rows["speedup"]
    ]
    page.go_back()
    assert settled(page).input_value("#gpu") == "h100_sxm-recorded"


def test_the_keyboard_reaches_a_value_and_opens_it(visit):
    page = visit(view="family", family="gemm")
    page.locator(".legend button").last.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    case = re.search(r"m=\d+ n=\d+ k=\d+", page.inner_text("#tip"))[0]
    page.keyboard.press("Enter")
    expect(page.locator("main h2").first).to_contain_text(case)


def test_a_finger_reaches_a_value_and_opens_it(visit):
    page = visit(PHONE, view="family", family="gemm")
    page.touchscreen.tap(*page.evaluate(CENTRES)[0])
    page.locator(".picked a").first.tap()
    expect(page.locator("main")).to_contain_text("Raw samples")


@pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_no_view_is_clipped_and_no_plot_is_squeezed(visit, timings, device):
    page = visit(device)
    width = device["viewport"]["width"]
    views = [link.get_attribute("href") for link in page.locator("nav a").all()]
    views += [f"#view=family&family={name}" for name in timings["family"].unique()]
    views += ["#view=look-up&part=instructions", "#artifact", f"#view=point&{urlencode(POINT)}"]
    views += [
        "#chart.unit=problem",
        "#view=claim&name=gemm_mutants",
        "#view=results&verdict=slower",
    ]
    views += ["#view=family&family=gemm&against=error", "#view=results&timings.sort=-Note"]
    for view in views:
        page.evaluate("view => location.assign(view)", view)
        assert settled(page).evaluate("document.documentElement.scrollWidth") == width, view
        assert page.evaluate(CLIPPED) == [], view
        for plot in page.locator(".nsewdrag").all():
            assert plot.bounding_box()["width"] > width / 2, view
        # A desktop has room for the timings as columns.
        if device is DESKTOP:
            assert not page.locator(".cards[data-name=timings]").count(), view


def test_the_results_filter_sort_by_value_and_download(visit, timings, tmp_path):
    page = visit(view="results", kernel="elementwise/auto")
    page.fill("[id='timings.find']", "fuzzy_xor_f16")
    rows = timings.query(
        "gpu == 'h100_sxm' and kernel == 'elementwise/auto' and problem == 'fuzzy_xor_f16'"
    )
    assert set(column(page, "Baseline")) == {"elementwise/cupy"}
    assert all(float(rate) > 0 for rate in column(page, "TOP/s"))
    for descending in (False, True):
        page.get_by_role("button", name="Case").click()
        sizes = [int(case.removeprefix("n=")) for case in column(page, "Case")]
        assert sizes == sorted(sizes, reverse=descending)
    page.reload()
    assert [int(case.removeprefix("n=")) for case in column(page, "Case")] == sizes
    assert sorted(saved_csv(page)["seconds"]) == pytest.approx(sorted(rows["seconds"]))


def test_a_point_leads_to_its_samples_error_and_code(visit):
    page = visit(view="point", **POINT)
    ((run, timing),) = (
        (run, row)
        for run in store.read_runs(sorted(ROOT.glob("recorded/h100_sxm/gemm*/run.json")))
        for row in run.rows("timings")
        if all(row.get(key, value) == value for key, value in POINT.items())
    )
    stored = [1e6 * float(s["seconds"]) for s in run.rows("samples") if s["id"] == timing["id"]]
    assert page.evaluate("chart.data[0].y") == pytest.approx(stored, rel=1e-5)
    assert "relative RMS" in page.inner_text("dl")
    listing = page.locator("details", has=page.get_by_text("rooftile/wgmma.cuh", exact=True))
    assert (
        listing.locator("pre").text_content()
        == (ROOT / "src/rooftile/include/rooftile/wgmma.cuh").read_text()
    )


def test_the_look_up_says_which_lane_holds_an_element_and_finds_an_instruction(visit):
    page = visit(view="look-up", map="m16n8k16_f16, a")
    page.fill("#row", "9")
    page.fill("#column", "3")
    # The manual: row = lane / 4 + 8, and column = 2 * (lane % 4) + 1, for element 3.
    assert "lane 5, element 3" in page.inner_text("main")
    page.select_option("#part", "instructions")
    page.get_by_label("Find").fill("m64n256k32")
    assert all("64x256x32" in opcode for opcode in column(page, "SASS"))
    assert column(page, "SASS")


def test_the_provenance_has_the_skips_and_the_libraries_versions(visit):
    page = visit(view="section", name="provenance")
    page.get_by_label("Find").first.fill("published")
    text = page.inner_text("main")
    assert "the published form is for length 256" in text
    assert re.search(r"cuBLASLt \d+\.\d", text)
    assert re.search(r"CUB \d+\.\d", text)


def test_a_users_name_stays_text(visit, tmp_path):
    name = '=<b>x</b></script><img src=x onerror="y()">'
    frames = gather([Source(altered(tmp_path), "fresh")])
    frames["benchmarks"] = frames["benchmarks"].replace("memory/copy", name).assign(ops=10**9)
    write_tables(frames, tmp_path / "tables")
    write_report(Results(tmp_path), [], tmp_path / "mine.html")
    page = visit(file=tmp_path / "mine.html", view="roofline")
    assert name in column(page, "Kernel")
    assert name in page.locator(".legend span").all_text_contents()
    assert f"'{name}" in set(saved_csv(page)["kernel"])


def test_a_judged_run_shows_its_verdicts_and_only_what_was_measured(visit, tmp_path):
    name = "=<b>x</b>"
    timed = {"verdict": "right", "usual_check": "pass", "seconds": 2e-5}
    corpora = {
        "judge": [
            {"solution": "007", "speedup": 1.75, "note": "declines 3x5; 3x7", **timed},
            {"solution": "slow", "speedup": 0.5, **timed},
            {"solution": name, "verdict": "wrong", "script": "a.py", "confirmed": True},
            {"solution": "any", "verdict": "bad_task"},
        ],
        "judge_tasks": [{"task": "relu", "verdict": "right"}],
    }
    info = store.read_run(ROOT / "recorded/h100_sxm/memory").info | {"corpus": "a/b at 123"}
    for family, rows in corpora.items():
        store.write_run(tmp_path / family, info | {"family": family}, {"verdicts": rows})
    sources = [Source(store.read_run(tmp_path / family), "fresh") for family in corpora]
    write_tables(gather(sources), tmp_path / "tables")
    write_report(Results(tmp_path), [], tmp_path / "judged.html")

    page = visit(file=tmp_path / "judged.html")
    follow(page, page.get_by_role("link", name="Judged"))
    assert column(page, "Solution") == ["007", "slow", name, "any"]
    assert (column(page, "fast_1.5"), column(page, "fast_2")) == (["0.33"], ["0.00"])
    assert column(page, "Reason")[0] == "it declines inputs of shape (3x5), (3x7)"
    page.select_option("#verdict", "wrong")
    assert column(settled(page), "Reason") == ["its script shows the fault"]
    page.select_option("#judged", index=1)
    assert column(settled(page), "Task") == ["relu"]
    assert "usual check" not in page.inner_text("main").lower()


def test_the_first_screen_states_the_result_and_the_worst_loss_to_a_library(visit, timings):
    page = visit(gpu="h200-recorded")
    ours = timings.query("gpu == 'h200' and regime == 'cold' and kernel.str.endswith('/auto')")
    worst = ours.loc[ours["speedup"].idxmin()]
    findings = page.locator(".findings")
    assert re.search(r"faster in \d+ of \d+ cases", findings.inner_text())
    assert f"{worst['speedup']:.3f} of the speed of FlashAttention-3" in findings.inner_text()
    assert findings.bounding_box()["y"] < 200
    assert min(page.evaluate("chart.data.flatMap(trace => trace.x)")) == worst["speedup"]
    follow(page, findings.get_by_role("link", name=worst["case"]))
    expect(page.locator("main h2")).to_contain_text(worst["problem"])


def test_each_line_names_its_rival_and_a_read_is_no_copy(visit):
    by_problem = {"chart.unit": "problem", "limits.unit": "problem"}
    page = visit(**by_problem)
    means = {}
    for chart in ("chart", "limits"):
        labels = page.evaluate(f"{chart}.layout.yaxis.ticktext")
        assert all(", against " in label for label in labels)
        means |= zip(labels, page.evaluate(f"{chart}.data.at(-1).x"), strict=True)
    assert means["attention_decode_bf16, against cuDNN"] > 1
    assert means["attention_decode_bf16, against a plain read"] < 1
    assert "transpose_bf16, against a plain copy" in means

    page = visit(view="family", family="attention", problem="attention_decode_bf16")
    page.select_option("#against", "of_limit")
    assert "a plain read" in settled(page).inner_text("#against")
    assert "a plain read" in page.text_content("#chart .xtitle")
    assert all(cell.endswith("of a read") for cell in column(page, "Of limit"))
    page.focus("#chart")
    page.keyboard.press("ArrowRight")
    assert "of a plain read" in page.inner_text("#tip")
    follow(page, page.locator("[data-name=timings] a").first)
    assert "a plain read" in page.inner_text("dl")
    assert "copy" not in page.inner_text("dl")


def test_a_count_opens_as_many_rows_as_it_says(visit, timings):
    page = visit()
    counted = {}
    for name in ("the rest of gemm", "gemm_held_out", "the rest of scan"):
        for line in page.locator("main tbody tr", has_text=name).all():
            cells = line.locator("td").all_text_contents()
            counted[line.locator("a").first.get_attribute("href")] = sum(map(int, cells[3:6]))
    assert len(counted) >= 4
    left_out = page.get_by_role("link", name=re.compile(r"\d+ comparisons"))
    counted[left_out.get_attribute("href")] = int(left_out.inner_text().split()[0])
    for address, count in counted.items():
        page.evaluate("address => location.assign(address)", address)
        assert len(saved_csv(settled(page))) == count, address


def test_no_search_filters_a_table_unseen(visit):
    page = visit(view="family", family="gemm", problem="gemm_models")
    find = page.locator("[id='timings.find']")
    find.fill("m=200")
    assert 0 < len(column(page, "Case")) < 64
    page.select_option("#problem", "gemm_bf16")
    assert len(column(settled(page), "Case")) == len(saved_csv(page)) == 10

    search = {"timings.find": "m=200"}
    page = visit(view="family", family="gemm", problem="gemm_bf16", **search)
    assert page.input_value("[id='timings.find']") == "m=200"
    assert "0 of 10 rows found" in page.inner_text("[data-name=timings]")
    page.get_by_role("button", name="Clear the search").click()
    assert len(column(page, "Case")) == 10


def test_back_and_reload_return_to_the_readers_place(visit):
    page = visit(view="results", family="gemm")
    page.get_by_role("button", name="Show more").click()
    link = page.locator("main tbody a").nth(150)
    link.scroll_into_view_if_needed()
    place = link.bounding_box()
    assert page.evaluate("scrollY") > 2000
    assert follow(page, link).evaluate("scrollY") == 0
    page.locator("summary").first.click()
    page.go_back()
    assert settled(page).locator("main tbody a").nth(150).bounding_box() == place
    expect(link).to_be_focused()
    page.reload()
    assert settled(page).locator("main tbody a").nth(150).bounding_box() == place
    page.go_forward()
    assert settled(page).locator("details").first.evaluate("details => details.open")


def test_a_link_keeps_the_legends_choices_and_the_picked_points(visit):
    page = visit(view="roofline", family="conv")
    everything = len(page.evaluate(CENTRES))
    page.locator(".legend").get_by_role("button", name="conv/cudnn").click()
    shown = settled(page).evaluate(CENTRES)
    assert 0 < len(shown) < everything
    assert "conv/cudnn" not in column(page, "Kernel")
    page.mouse.click(*shown[0])
    picked = page.locator(".picked a").all_text_contents()
    assert picked

    page = visit(**dict(parse_qsl(page.url.partition("#")[2])))
    assert page.evaluate(CENTRES) == shown
    assert page.locator(".picked a").all_text_contents() == picked
    follow(page, page.get_by_role("button", name="Zoom in"))
    assert page.locator(".legend [aria-pressed=false] span").all_text_contents() == ["conv/cudnn"]
    assert "conv/cudnn" not in column(page, "Kernel")


def test_the_contestants_errors_are_on_one_screen(visit, timings):
    rows = timings.query(
        "gpu == 'h100_sxm' and problem == 'attention_fwd_bf16' and regime == 'cold' and error > 0"
    )
    page = visit(view="family", family="attention", problem="attention_fwd_bf16", against="error")
    drawn = page.evaluate("chart.data.flatMap(trace => trace.x)")
    assert sorted(drawn) == pytest.approx(sorted(rows["error"]))
    assert set(page.locator(".legend span").all_text_contents()) == set(rows["kernel"])
    box = page.locator("#chart").bounding_box()
    assert box["y"] + box["height"] <= 800

    follow(page, page.locator("[data-name=timings] a").first)
    contest = rows[rows["case"] == rows["case"].iloc[0]]
    errors = [float(cell) for cell in column(page, "Relative RMS error")]
    assert errors == pytest.approx(sorted(contest["error"]), rel=0.01)


def test_every_claim_states_itself_and_leads_to_its_rows(visit, published, timings):
    claims = pd.read_csv(published / "results/tables/claims.csv").query("gpu == 'h100_sxm'")
    page = visit()
    follow(page, page.get_by_role("link", name="See the claims"))
    columns = [column(page, name) for name in ("Claim", "Threshold", "Reason", "Rests on")]
    shown = {words: rest for words, *rest in zip(*columns, strict=True)}
    assert len(shown) == len(claims)
    for claim in claims.itertuples():
        threshold, reason, rows = shown[f"{claim.says} {claim.claim}"]
        assert threshold == claim.threshold
        assert claim.reason.lower() in reason.lower()
        if claim.reason != "it is not made for this GPU":
            assert (rows == "0 rows") == (claim.reason == "the run has none of its rows")

    follow(page, page.locator("tr", has_text="gemm_one_token").get_by_role("link"))
    assert "must be at least 1.03" in page.inner_text("dl")
    rows = timings.query(
        "gpu == 'h100_sxm' and kernel == 'gemm/auto' and problem == 'gemm_models' and regime == 'cold'"
    )
    one_token = rows[rows["case"].str.startswith("m=1 ")]
    assert list(saved_csv(page)["speedup"]) == pytest.approx(list(one_token["speedup"]))
    follow(page, page.locator("main tbody a").first)
    expect(page.locator("dl").get_by_role("link", name="gemm_one_token")).to_be_visible()

    page = visit(view="claim", name="scan_mutants")
    assert len(column(page, "name")) == 8
    assert "Takes NaN for zero." in page.inner_text("main")


@pytest.fixture
def visit_fresh(visit, tmp_path):
    """Opens the report of the recorded memory family beside a fresh run of it, which was changed."""

    def opened(stale=False, **change):
        recorded = store.read_run(ROOT / "recorded/h100_sxm/memory")
        fresh = altered(tmp_path, **change)
        sources = [Source(recorded, "recorded"), Source(fresh, "fresh", lambda _: stale)]
        write_tables(gather(sources), tmp_path / "tables")
        checked = check_claims(Results(tmp_path), read_claims(ROOT / "kernels/memory/claims.yaml"))
        write_table(checked, tmp_path / "tables/claims.csv")
        write_report(Results(tmp_path), [], tmp_path / "fresh.html")
        return visit(file=tmp_path / "fresh.html")

    return opened


def test_a_fresh_run_comes_first_and_offers_only_the_views_that_it_fills(visit_fresh):
    page = visit_fresh(factor=0.5)
    assert page.input_value("#gpu") == "h100_sxm-fresh"
    assert "The median speedup is 2.0" in page.inner_text(".findings")
    assert "2 hold" in page.inner_text(".findings")
    assert not page.locator(".warning").count()
    tabs = page.locator("nav a").all_text_contents()
    assert tabs == ["Summary", "Claims", "Families", "Roofline", "Results"]
    for tab in tabs:
        follow(page, page.locator("nav").get_by_role("link", name=tab))
        assert not re.search("undefined|NaN|null", page.inner_text("main")), tab


def test_the_title_of_a_chart_with_one_line_is_clear_of_its_ticks(visit_fresh):
    page = visit_fresh()
    assert page.locator("#chart .ytick").count() == 1
    title = page.locator("#chart .xtitle").bounding_box()
    tick = page.locator("#chart .xtick text").first.bounding_box()
    assert title["y"] + title["height"] <= tick["y"]


def test_a_failed_kernel_is_named_first_and_leads_to_its_rows(visit_fresh):
    page = visit_fresh(status="wrong")
    first = page.locator(".findings li").first
    assert "failed, of memory/copy" in first.inner_text()
    assert "No kernel failed" not in page.inner_text("main")
    count = int(first.inner_text().split()[0])
    follow(page, first.get_by_role("link"))
    assert column(page, "Status") == ["wrong"] * count
    follow(page, page.locator("main tbody a").first)
    expect(page.locator("p.warning")).to_contain_text("wrong")
    assert not re.search("undefined|NaN|null", page.inner_text("main"))


def test_a_stale_row_is_marked_and_leaves_its_claim_inconclusive(visit_fresh):
    page = visit_fresh(stale=True)
    stale = page.get_by_role("link", name=re.compile("stale rows"))
    count = int(stale.inner_text().split()[0])
    notes = column(follow(page, stale), "Note")
    assert len(notes) == count
    assert all("stale" in note for note in notes)
    follow(page, page.locator("nav").get_by_role("link", name="Claims"))
    assert set(column(page, "Verdict")) == {"inconclusive"}
    assert "The code has changed since this was measured." in column(page, "Reason")[0]


def test_a_failing_claim_is_stated_on_the_first_screen(visit_fresh):
    page = visit_fresh(factor=1.1)
    follow(page, page.locator(".warning", has_text="This claim fails").get_by_role("link"))
    expect(page.locator("main h2")).to_contain_text("0.99 of cudaMemcpyAsync")
    facts = page.inner_text("dl")
    assert re.search(r"is 0\.91\d*\. It misses by more than runs vary", facts)
    assert re.search(r"recorded.*: holds", facts)
    assert column(page, "Verdict") == ["slower"]


def test_a_view_is_added_by_a_script_alone(visit, visit_fresh, tmp_path):
    visit_fresh()
    page = (tmp_path / "fresh.html").read_text()
    script = 'addView({ name: "mine", tab: "Mine", order: 15, draw: ({ id }) => [element("h2", {}, id)] });'
    (tmp_path / "more.html").write_text(page.replace("\nstart();", f"\n{script}\nstart();"))
    page = visit(file=tmp_path / "more.html")
    follow(page, page.locator("nav a").nth(1))
    assert page.inner_text("main") == "h100_sxm-fresh"


def test_snakemakes_own_report_has_captions(published, no_compiler, tmp_path):
    succeeded(snakemake(published, "--report", tmp_path / "workflow.html", env=no_compiler))
    text = (tmp_path / "workflow.html").read_text()
    for caption in ("measured roofs, cold and sustained", "Each claim of the paper", "same tables"):
        assert caption in text
