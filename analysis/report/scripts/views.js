// Draws the view that the address names.

function resultsView(dataset) {
  const [rows, controls] = filtered(dataset.timings, ["family", "problem", "kernel", "regime", "verdict", "status"]);
  return [element("h2", {}, "Every timing, skip and failure"), controls, timingsTable(rows)];
}

function sectionView() {
  const sections = allSections();
  const chosen = sections.find((section) => section.dataset.name === state().name) ?? sections[0];
  const titles = sections.map((section) => [section.dataset.name, section.querySelector("h2").textContent]);
  return chosen ? [element("div", { class: "controls" }, chooser("Section", "name", titles, chosen.dataset.name)), sectionCopy(chosen)] : [];
}

const VIEWS = {
  ...{ summary: summaryView, family: familyView, roofline: rooflineView, results: resultsView },
  ...{ "look-up": lookUpView, section: sectionView, point: pointView },
};

function navigation(view, dataset) {
  const entries = [
    ["Summary", "summary"],
    ...(dataset?.timings.length ? [["Families", "family"]] : []),
    ["Roofline", "roofline"],
    ["Results", "results"],
    ["Look-up", "look-up"],
    ["Method and notes", "section"],
    ["Provenance", "section", { name: "provenance" }],
  ];
  const isShown = ([, its, fields = {}]) => its === view && Object.entries(fields).every(([key, value]) => state()[key] === value);
  const current = entries.findLast(isShown);
  return entries.map((entry) => Object.assign(link(...entry), { ariaCurrent: entry === current ? "page" : null }));
}

let shownBefore;

function draw() {
  const [main, dataset] = [document.querySelector("main"), chosenDataset()];
  const view = Object.hasOwn(VIEWS, state().view) ? state().view : "summary";
  const [focused, scrolled] = [document.activeElement?.id, scrollY];
  hideTip();
  main.querySelectorAll(".plot").forEach((plot) => Plotly.purge(plot));
  const titles = DATA.datasets.map(({ id, title }) => [id, title]);
  document.getElementById("dataset").replaceChildren(dataset ? chooser("GPU", "gpu", titles, dataset.id, ["zoom"]) : "");
  document.querySelector("nav").replaceChildren(...navigation(view, dataset));
  const parts = dataset || view === "section" ? VIEWS[view](dataset) : [element("p", {}, "No measurements are at hand.")];
  const isAbsent = state().gpu && state().gpu !== dataset?.id;
  const absent = isAbsent && element("p", { class: "warning" }, `This link is to ${state().gpu}, which this report lacks.`);
  main.replaceChildren(...[absent, ...parts].filter(Boolean));
  const heading = main.querySelector("h2");
  document.title = ["rooftile report", heading?.textContent].filter(Boolean).join(": ");
  const shown = `${view} ${heading?.textContent}`;
  const kept = focused && document.getElementById(focused);
  if (heading && shownBefore && shown !== shownBefore) Object.assign(heading, { tabIndex: -1 }).focus();
  if (kept && (shown === shownBefore || kept.tagName === "SELECT")) kept.focus({ preventScroll: true });
  scrollTo(0, shown === shownBefore ? scrolled : 0);
  shownBefore = shown;
}

function start() {
  addEventListener("hashchange", draw);
  draw();
}
