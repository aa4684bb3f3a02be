// Draws the view that the address names, at the place where the reader last left it.

const TITLE = document.title;

function navigation(shown, dataset) {
  const tabs = [...VIEWS.values()].filter((view) => view.tab && view.isOffered(dataset));
  const lit = shown.under ?? shown.name;
  return tabs
    .sort((a, b) => a.order - b.order)
    .map(({ tab, name }) => Object.assign(link(tab, name), { ariaCurrent: name === lit ? "page" : null }));
}

// Each step of the history has a key, under which the reader's place in it is kept.
const places = new Map();
let step;

function notePlace() {
  if (!step) return;
  const place = {
    scrolled: scrollY,
    opened: [...document.querySelectorAll("main details")].map((details) => details.open),
    focused: [...document.querySelectorAll("main a")].indexOf(document.activeElement),
  };
  places.set(step, place);
  // For a reload, or a return from another page. A browser may forbid it.
  try {
    sessionStorage.setItem(step, JSON.stringify(place));
  } catch {}
}

function notedPlace() {
  try {
    return places.get(step) ?? JSON.parse(sessionStorage.getItem(step));
  } catch {
    return null;
  }
}

async function returnTo({ scrolled, opened, focused }, main) {
  main.querySelectorAll("details").forEach((details, at) => (details.open = Boolean(opened[at])));
  main.querySelectorAll(".table").forEach(fitTable);
  main.querySelectorAll("a")[focused]?.focus({ preventScroll: true });
  scrollTo(0, scrolled);
  // A picture has no height until it is decoded.
  const [pictures, drawn] = [[...main.querySelectorAll("img")], step];
  await Promise.allSettled(pictures.map((picture) => picture.decode()));
  if (pictures.length && step === drawn) scrollTo(0, scrolled);
}

let shownBefore;

function draw() {
  notePlace();
  const placeBefore = notedPlace();
  step = history.state?.step ?? `${Date.now()} ${Math.random()}`;
  history.replaceState({ step }, "");

  const [main, dataset] = [document.querySelector("main"), chosenDataset()];
  const view = VIEWS.get(state().view) ?? VIEWS.get("summary");
  const focused = document.activeElement?.id;
  hideTip();
  main.querySelectorAll(".plot").forEach((plot) => Plotly.purge(plot));
  const titles = DATA.datasets.map(({ id, title }) => [id, title]);
  document.getElementById("dataset").replaceChildren(dataset ? chooser("GPU", "gpu", titles, dataset.id, ["zoom"]) : "");
  document.querySelector("nav").replaceChildren(...navigation(view, dataset));
  const parts = dataset || !view.needsRun ? view.draw(dataset) : [element("p", {}, "No measurements are at hand.")];
  const isAbsent = state().gpu && state().gpu !== dataset?.id;
  const absent = isAbsent && element("p", { class: "warning" }, `This link is to ${state().gpu}, which this report lacks.`);
  main.replaceChildren(...[absent, parts].flat(Infinity).filter(Boolean));

  const heading = main.querySelector("h2");
  document.title = [TITLE, heading?.textContent].filter(Boolean).join(": ");
  const shown = `${view.name} ${heading?.textContent}`;
  const isSameView = shown === shownBefore;
  const kept = focused && document.getElementById(focused);
  if (heading && shownBefore && !isSameView) Object.assign(heading, { tabIndex: -1 }).focus({ preventScroll: true });
  if (kept && (isSameView || kept.tagName === "SELECT")) kept.focus({ preventScroll: true });
  const usual = isSameView ? { ...placeBefore, focused: -1 } : { scrolled: 0, opened: [] };
  returnTo(notedPlace() ?? usual, main);
  shownBefore = shown;
}

function start() {
  history.scrollRestoration = "manual";
  addEventListener("hashchange", draw);
  addEventListener("pagehide", notePlace);
  // A table in a closed part has no width to fit.
  addEventListener("toggle", ({ target }) => target.querySelectorAll(".table").forEach(fitTable), true);
  // Labels and tables are laid out for one width. A phone's height changes with every scroll.
  let [width, waiting] = [innerWidth];
  addEventListener("resize", () => {
    if (innerWidth === width) return;
    width = innerWidth;
    clearTimeout(waiting);
    waiting = setTimeout(draw, 150);
  });
  draw();
}
