// Tables that filter, sort by value and download.

const UNITS = { s: 1, ms: 1e-3, us: 1e-6, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30 };
const isNarrow = () => matchMedia("(max-width: 640px)").matches;

// A figure with its unit or interval sorts as a number. A date or a shape sorts by its parts.
function valueOf(text) {
  const parts = /^([+-]?[\d,]*\.?\d+(?:e[+-]?\d+)?)(?:[%*]| (\w+)| \[.*)?$/.exec(text);
  if (parts) return Number(parts[1].replaceAll(",", "")) * (UNITS[parts[2]] ?? 1);
  return text === DASH || text === "" ? null : text;
}

function sorted(rows, column, direction) {
  const value = column.value ?? ((row) => valueOf(column.text(row)));
  const compared = (a, b) => (typeof a === "number" && typeof b === "number" ? a - b : byName(a, b));
  return rows
    .map((row) => [value(row), row])
    .sort(([a], [b]) => (a == null) - (b == null) || (a == null ? 0 : direction * compared(a, b)))
    .map(([, row]) => row);
}

// A long name may break after a slash or an underscore, and nowhere else.
const breakable = (text) => text.split(/(?<=[/_])/).flatMap((part, at) => (at ? [element("wbr"), part] : [part]));

// A column that is `below` gets a line of its own, so that sentences do not squeeze the figures.
function tableRows(columns, row) {
  const cell = ({ heading, text, content, numeric, kind, wraps, below }) => {
    const shown = text(row);
    const isEmpty = !shown.trim() || shown === DASH;
    if (below && isEmpty) return null;
    const classes = [numeric && "numeric", isEmpty && "empty", !wraps && shown.length < 20 && "unbroken", wraps && "wraps", kind?.(row)];
    const attributes = { class: classes.filter(Boolean).join(" "), "data-heading": heading, colspan: below && columns.length };
    return element("td", attributes, content?.(row) ?? (wraps ? breakable(shown) : shown));
  };
  const remarks = columns.filter((column) => column.below).map(cell).filter(Boolean);
  return [
    element("tr", { class: remarks.length > 0 && "remarked" }, columns.filter((column) => !column.below).map(cell)),
    ...remarks.map((remark) => element("tr", { class: "remark" }, remark)),
  ];
}

// A table that would be cut off becomes a list of cards, in which each cell carries its heading.
function fitTable(whole) {
  const scroller = whole.querySelector(".scroll");
  whole.classList.remove("cards");
  whole.classList.toggle("cards", isNarrow() || scroller.scrollWidth > scroller.clientWidth);
}

// A column has a `heading` and a row's `text`, and may have a `value` to sort by and richer `content`.
// `fields` are the rows' own fields, to download in place of the cells' text.
function table(name, columns, rows, { fields, firstRows = isNarrow() ? 20 : 60 } = {}) {
  const [findKey, sortKey, rowsKey] = ["find", "sort", "rows"].map((key) => `${name}.${key}`);
  const headed = columns.filter((column) => !column.below);
  const [head, body] = [element("tr"), element("tbody")];
  const count = element("span", { class: "hint", role: "status" });
  const limit = () => Math.max(firstRows, Number(state()[rowsKey]) || 0);
  const more = element("button", { onclick: () => set(rowsKey, 4 * limit()) }, "Show more");
  const search = element("input", { type: "search", id: findKey, autocomplete: "off", value: state()[findKey] });
  const clear = element("button", { onclick: () => set(findKey, (search.value = "")) }, "Clear the search");
  const saving = element("button", { onclick: save }, "Download CSV");
  search.oninput = () => set(findKey, search.value);
  let matching = rows;

  function fill() {
    const words = (state()[findKey] ?? "").toLowerCase().split(/\s+/).filter(Boolean);
    const order = state()[sortKey] ?? "";
    const isFound = (row) => {
      const text = columns.map((column) => column.text(row)).join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    };
    matching = words.length ? rows.filter(isFound) : rows;
    const by = columns.find((column) => column.heading === order.replace(/^-/, ""));
    if (by) matching = sorted(matching, by, order.startsWith("-") ? -1 : 1);
    headed.forEach((column, at) => {
      head.children[at].ariaSort = column === by ? (order.startsWith("-") ? "descending" : "ascending") : null;
    });
    body.replaceChildren(...matching.slice(0, limit()).flatMap((row) => tableRows(columns, row)));
    const found = words.length ? `${matching.length.toLocaleString("en")} of ${counted(rows.length, "row")} found` : counted(rows.length, "row");
    more.hidden = matching.length <= limit();
    count.textContent = more.hidden ? found : `${found}, with the first ${limit().toLocaleString("en")} shown`;
    clear.hidden = !words.length;
    saving.disabled = !matching.length;
  }

  function set(key, value) {
    amend({ [key]: value });
    fill();
    fitTable(whole);
  }

  function save() {
    const cells = (row) => fields?.map((field) => row[field]) ?? columns.map((column) => column.text(row));
    download(name, fields ?? columns.map((column) => column.heading), matching.map(cells));
  }

  for (const { heading, numeric } of headed) {
    const onclick = () => set(sortKey, state()[sortKey] === heading ? `-${heading}` : heading);
    const button = heading.trim() && element("button", { onclick }, heading);
    head.append(element("th", { class: numeric && "numeric", scope: "col" }, button));
  }
  const orders = columns.flatMap(({ heading }) => [[heading, `${heading} \u2191`], [`-${heading}`, `${heading} \u2193`]]);
  const controls = [
    element("label", {}, "Find ", search),
    clear,
    element("span", { class: "cards-only" }, chooser("Sort by", sortKey, ["", ...orders], state()[sortKey])),
  ];
  // A short table needs no controls, but whatever filters or orders it must be in sight.
  const isPlain = rows.length <= 12 && !state()[findKey] && !state()[sortKey];
  const whole = element(
    "div",
    { class: "table", "data-name": name },
    !isPlain && element("div", { class: "controls" }, controls, saving, count),
    element("div", { class: "scroll" }, element("table", {}, element("thead", {}, head), body)),
    element("div", { class: "controls" }, more, isPlain && [saving, count]),
  );
  fill();
  return whole;
}

const textColumn = (heading, field) => ({ heading, text: (row) => String(row[field] ?? DASH), value: (row) => row[field] });
const nameColumn = (heading, field) => ({ ...textColumn(heading, field), wraps: true });
const figureColumn = (heading, field, shown) => ({ ...textColumn(heading, field), numeric: true, text: (row) => shown(row[field], row) });
const kernelColumn = { ...nameColumn("Kernel", "kernel"), content: (row) => pointLink(row, breakable(row.kernel)) };
const usedColumns = (columns, rows) => columns.filter((column) => column && rows.some((row) => column.text(row) !== DASH));

// A figure with its interval or its rival in small print beneath.
function withSmallPrint(column) {
  const content = (row) => {
    const [figure, ...rest] = column.text(row).split(" ");
    return [figure, rest.length > 0 && element("small", {}, ` ${rest.join(" ")}`)];
  };
  return { ...column, content };
}

// `stated` are the headings of columns that the view has given already.
function timingsTable(rows, { name = "timings", stated = [] } = {}) {
  const ofLimit = (share, row) => (share == null ? DASH : `${share.toFixed(3)} of ${row.limit_title.replace("plain ", "")}`);
  const columns = [
    kernelColumn,
    nameColumn("Problem", "problem"),
    textColumn("Case", "case"),
    distinct(rows.map((row) => row.regime)).length > 1 && textColumn("Regime", "regime"),
    figureColumn("Time", "seconds", duration),
    figureColumn("TOP/s", "tops", figures),
    figureColumn("GB/s", "gbps", figures),
    figureColumn("Of roof", "of_roof", percent),
    nameColumn("Baseline", "baseline"),
    { ...withSmallPrint(figureColumn("Speed over it", "speedup", (_, row) => ratio(row, "speedup"))), kind: (row) => row.verdict },
    textColumn("Verdict", "verdict"),
    withSmallPrint(figureColumn("Of limit", "of_limit", ofLimit)),
    figureColumn("Error", "error", scientific),
    { heading: "Note", text: (row) => remarks(row) || DASH, below: true, kind: (row) => isFailed(row) && "warning" },
  ];
  const forDisplay = ["launches", "files", "withheld", "type", "baseline_title", "limit_title"];
  const fields = chosenDataset().columns.filter((field) => !forDisplay.includes(field));
  return table(name, usedColumns(columns, rows).filter(({ heading }) => !stated.includes(heading)), rows, { fields });
}

// A notebook's figure or table, taken from the page's own copy.
function block(original) {
  const copy = original.cloneNode(true);
  const plain = copy.querySelector("table");
  // A picture that came later would push the reader's place down the page.
  copy.querySelector("img")?.removeAttribute("loading");
  if (plain) {
    const columns = [...plain.tHead.rows[0].cells].map((cell, at) => ({
      heading: cell.textContent,
      numeric: cell.className === "numeric",
      text: (row) => row[at],
    }));
    const rows = [...plain.tBodies[0].rows].map((row) => [...row.cells].map((cell) => cell.textContent));
    plain.replaceWith(table(copy.dataset.table, columns, rows));
  }
  return copy;
}

const allSections = () => [...document.querySelectorAll("#sections > section")];
const sectionNamed = (name) => allSections().find((section) => section.dataset.name === name);
const isOfChosen = (part) => !part.dataset.dataset || part.dataset.dataset === chosenDataset()?.id;
const sectionCopy = (original) => element("section", {}, [...original.children].filter(isOfChosen).map(block));
