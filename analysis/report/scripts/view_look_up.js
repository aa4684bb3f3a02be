// Which lane holds which element, and what each instruction costs.

const laneMapsOf = (dataset) => DATA.laneMaps.filter((map) => map.dataset === dataset?.id);
const lookUpTables = () => [...document.querySelectorAll("#sections [data-look-up]")].filter(isOfChosen);

addView({
  name: "look-up",
  tab: "Look-up",
  order: 60,
  draw: lookUpView,
  isOffered: (dataset) => laneMapsOf(dataset).length + lookUpTables().length > 0,
});

function lookUpView(dataset) {
  const maps = laneMapsOf(dataset);
  const tables = lookUpTables().map(block);
  const parts = { layouts: "Layouts", instructions: "Instructions" };
  const part = state().part === "instructions" ? "instructions" : "layouts";
  const shown = part === "layouts" ? maps.length > 0 && laneMap(maps) : tables.length > 0 && tables;
  return [
    element("h2", {}, "Look up a layout or an instruction"),
    element("div", { class: "controls" }, chooser("Show", "part", Object.entries(parts), part)),
    ...(shown || [element("p", {}, `This run measured no ${part}.`)]),
  ];
}

function laneMap(maps) {
  const map = maps.find(({ name }) => name === state().map) ?? maps[0];
  const [lane, part] = map.holders;
  const cells = map.cells.map(([row, column, holder, place, misplaced]) => ({ row, column, holder, place, misplaced }));
  const grid = element("table", { class: "lanes" });
  const answer = element("p", { role: "status" });
  const keys = { row: "Row", column: "Column", holder: `or ${lane}` };

  function draw() {
    const asked = Object.keys(keys).filter((key) => state()[key]);
    const found = asked.length ? cells.filter((cell) => asked.every((key) => cell[key] === Number(state()[key]))) : [];
    const said = found.map((cell) => `row ${cell.row}, column ${cell.column} is ${lane} ${cell.holder}, ${part} ${cell.place}`);
    answer.textContent = asked.length ? `${said.join("; ") || "No cell is there"}.` : "";
    grid.replaceChildren(...laneRows(cells, found));
  }

  const field = ([key, label]) => {
    const oninput = (event) => draw(amend({ [key]: event.target.value }));
    return element("label", {}, `${label} `, element("input", { type: "number", min: 0, id: key, value: state()[key], oninput }));
  };
  const save = () => download(map.name, ["row", "column", lane, part], map.cells.map((cell) => cell.slice(0, 4)));
  draw();
  return [
    element("div", { class: "controls" }, chooser("Map", "map", maps.map(({ name }) => name), map.name), Object.entries(keys).map(field)),
    element("p", { class: "hint" }, `Observed on this GPU. A cell has the ${lane} that holds it, and in small figures the ${part}. One that the manual puts elsewhere is struck out.`),
    answer,
    element("div", { class: "scroll", tabindex: 0 }, grid),
    element("div", { class: "controls" }, element("button", { onclick: save }, "Download CSV")),
  ];
}

function laneRows(cells, found) {
  const upTo = (key) => [...Array(Math.max(...cells.map((cell) => cell[key])) + 1).keys()];
  const places = Map.groupBy(cells, (cell) => `${cell.row} ${cell.column}`);
  const columns = upTo("column");
  const held = (row, column) => {
    const its = places.get(`${row} ${column}`) ?? [];
    const marks = [its.some((cell) => found.includes(cell)) && "found", its.some((cell) => cell.misplaced) && "misplaced"];
    const style = its.length > 0 && `background: hsl(${its[0].holder * 47} 60% 88%)`;
    const numbers = its.flatMap((cell) => [` ${cell.holder}`, element("sub", {}, String(cell.place))]);
    return element("td", { class: marks.filter(Boolean).join(" "), style }, numbers);
  };
  return [
    element("tr", {}, element("td"), columns.map((column) => element("th", { scope: "col" }, String(column)))),
    ...upTo("row").map((row) => element("tr", {}, element("th", { scope: "row" }, String(row)), columns.map((column) => held(row, column)))),
  ];
}
