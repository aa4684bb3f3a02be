// The address holds all that a view shows, so that links and Back need nothing else.

const VIEWS = new Map();

// A view's script calls this once, and nothing else needs to know of it.
//   name       follows `#view=` in its address.
//   draw       gets the chosen dataset, and gives the view's elements, with an h2 first.
//   tab, order its entry among the tabs, if it has one, and where that goes.
//   under      the view whose tab is lit, if it has none.
//   isOffered  whether this report has anything for its tab to show, given the dataset.
//   needsRun   false if it can be drawn with no dataset.
function addView({ name, isOffered = () => true, needsRun = true, ...rest }) {
  VIEWS.set(name, { name, isOffered, needsRun, ...rest });
}

function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) made.setAttribute(name, value);
  }
  made.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return made;
}

function state() {
  const asked = location.hash.slice(1);
  // A bare name, as in #gemm, is a section's.
  if (asked && !asked.includes("=")) return { view: "section", name: asked };
  return Object.fromEntries(new URLSearchParams(asked));
}

function address(fields) {
  const filled = Object.entries(fields).filter(([, value]) => value != null && value !== "");
  return `#${new URLSearchParams(filled)}`;
}

function chosenDataset() {
  const preferences = [(d) => d.id === state().gpu, (d) => d.origin === "fresh", (d) => d.featured];
  return preferences.map((wanted) => DATA.datasets.find(wanted)).find(Boolean);
}

// Points were picked by their places among those drawn, which a change may alter.
function change(fields) {
  const kept = Object.entries(state()).filter(([key]) => !key.endsWith(".picked"));
  location.assign(address({ ...Object.fromEntries(kept), ...fields }));
}

// For typing, which should neither redraw the view nor leave a step of history for each letter.
const amend = (fields) => history.replaceState(history.state, "", address({ ...state(), ...fields }));
const viewAddress = (view, fields = {}) => address({ view, gpu: chosenDataset()?.id, ...fields });
const link = (text, view, fields) => element("a", { href: viewAddress(view, fields) }, text);

function pointAddress({ family, problem, kernel, case: shape, regime }) {
  return viewAddress("point", { family, problem, kernel, case: shape, regime });
}

const pointLink = (row, text = row.kernel) => element("a", { href: pointAddress(row) }, text);

// `options` are values, or pairs of a value and its text. `resets` no longer apply after a change.
function chooser(label, key, options, chosen, resets = []) {
  const cleared = Object.fromEntries(resets.map((name) => [name, null]));
  const onchange = (event) => change({ ...cleared, [key]: event.target.value });
  const items = options
    .map((option) => (Array.isArray(option) ? option : [option, option]))
    .map(([value, text]) => element("option", { value, selected: value === chosen }, text));
  return element("label", {}, `${label} `, element("select", { id: key, autocomplete: "off", onchange }, items));
}

// Each filter offers only what those before it leave. With no default, it starts at "all".
function filtered(rows, keys, defaults = {}) {
  const controls = keys.map((key) => {
    const values = distinct(rows.map((row) => row[key]));
    const options = key === "regime" && defaults.regime ? values : ["all", ...values.sort(byName)];
    const chosen = [state()[key], defaults[key], options[0]].find((value) => options.includes(value));
    if (chosen !== "all") rows = rows.filter((row) => row[key] === chosen);
    // A search for one problem's cases would find none of another's.
    const search = ["family", "problem"].includes(key) ? ["timings.find", "claims.find"] : [];
    return chooser(capitalised(key), key, options, chosen, ["zoom", ...search]);
  });
  return [rows, element("div", { class: "controls" }, controls)];
}

// `pairs` are names with their contents. One with no content is left out.
function definitions(pairs) {
  const given = Object.entries(pairs).filter(([, content]) => content);
  return element("dl", {}, given.map(([name, content]) => [element("dt", {}, name), element("dd", {}, content)]));
}

function download(name, header, rows) {
  const cell = (value) => {
    const text = String(value ?? "");
    // A spreadsheet would run it as a formula.
    const safe = /^[=+\-@\t\r]/.test(text) && Number.isNaN(Number(text)) ? `'${text}` : text;
    return /[",\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
  };
  const csv = [header, ...rows].map((cells) => `${cells.map(cell).join(",")}\n`);
  const href = URL.createObjectURL(new Blob(csv, { type: "text/csv;charset=utf-8" }));
  element("a", { href, download: `${name}.csv` }).click();
}
