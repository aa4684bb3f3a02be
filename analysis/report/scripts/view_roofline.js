// The roofline. Its axes follow the filters, and its roofs are redrawn for each zoom.

const MOST_COLOURS = 10;

addView({ name: "roofline", tab: "Roofline", order: 40, draw: rooflineView });

function rooflineView(dataset) {
  const placed = dataset.timings.filter((row) => row.tops && row.gbps && row.role !== "limit");
  const [rows, controls] = filtered(placed, ["regime", "family", "type", "problem", "kernel"], { regime: "cold" });
  const sections = [sectionNamed("roofline")].filter(Boolean).map(sectionCopy);
  const heading = element("h2", {}, "How far is each kernel from its roof?");
  if (!rows.length) return [heading, element("p", {}, "No kernel with arithmetic was timed."), ...sections];
  const isUsed = (roof) => roof.unit === "dram" || rows.some((row) => row.unit === roof.unit && row.dtype === roof.dtype);
  const roofs = dataset.roofs.filter((roof) => roof.regime === rows[0].regime && isUsed(roof));
  const points = rows.map((row) => ({ x: row.ops / row.bytes, y: row.tops, row, text: inOneLine(row) }));
  const asked = (state().zoom ?? "").split("_").map(Number);
  const isZoomed = asked.length === 4 && asked[0] < asked[1] && asked[2] < asked[3];
  const box = isZoomed ? asked : boxAround(points, roofs);
  const zoom = (ranges) => change({ zoom: ranges?.map((end) => end.toFixed(4)).join("_") });
  const inView = points.filter(({ x, y }) => [x, y].map(Math.log10).every((at, n) => at >= box[2 * n] && at <= box[2 * n + 1]));
  const height = Math.max(380, Math.min(innerHeight - 300, 640));
  const axis = (text, range) => ({ title: { text }, type: "log", range, tickformat: ",~g", dtick: range[1] - range[0] > 2.5 ? 1 : undefined });
  const layout = {
    ...{ height, shapes: roofLines(roofs, box, height) },
    xaxis: axis("Operations per byte", box.slice(0, 2)),
    yaxis: axis("TOP/s", box.slice(2)),
  };
  const button = (text, ranges) => element("button", { id: text.replace(" ", "-"), onclick: () => zoom(ranges) }, text);
  const series = coloured(points);
  const listed = element("div");
  function listShown() {
    const shown = new Set(series.filter(({ name }) => !isHidden("chart", name)).flatMap((each) => each.points));
    listed.replaceChildren(timingsTable(inView.filter((point) => shown.has(point)).map((point) => point.row)));
    fitTable(listed.firstChild);
  }
  listShown();
  return [
    heading,
    controls,
    chart("Roofline", series, layout, { onZoom: zoom, onLegend: listShown }),
    element(
      "div",
      { class: "controls" },
      [button("Zoom in", scaled(box, inView, 0.5)), button("Zoom out", scaled(box, inView, 2)), button("Show all")],
      element("span", { class: "hint" }, "Drag to zoom. Click or tap to list the points there. The table has those in view."),
    ),
    roofs.length > 0 && element("p", { class: "hint" }, `The roofs are ${listing(roofs.toSorted((a, b) => b.rate - a.rate).map(roofName))}.`),
    listed,
    ...sections,
  ];
}

function coloured(points) {
  const namers = [(row) => row.kernel, (row) => `${row.family}${row.role === "ours" ? "" : " baseline"}`];
  const nameOf = namers.find((namer) => distinct(points.map(({ row }) => namer(row))).length <= MOST_COLOURS) ?? namers[1];
  return distinct(points.map(({ row }) => nameOf(row))).map((name, index) => ({
    ...{ name, marker: look(index) },
    points: points.filter(({ row }) => nameOf(row) === name),
  }));
}

// The points, and the roofs above them, in powers of ten.
function boxAround(points, roofs) {
  const slope = roofs.find((roof) => roof.unit === "dram")?.rate ?? Infinity;
  const above = points.map(({ x, y, row }) => {
    const own = roofs.find((roof) => roof.unit === row.unit && roof.dtype === row.dtype);
    const height = Math.min(x * slope, own?.rate ?? Infinity);
    return Number.isFinite(height) ? height : y;
  });
  return [points.map(({ x }) => x), [...points.map(({ y }) => y), ...above]].flatMap((values) => {
    const [least, most] = [Math.min(...values), Math.max(...values)].map(Math.log10);
    const margin = 0.06 * (most - least) + 0.05;
    return [least - margin, most + margin];
  });
}

// About the middle one of the points in view, so that zooming in never ends on empty space.
function scaled(box, inView, factor) {
  const middle = inView.toSorted((a, b) => a.x - b.x || a.y - b.y)[inView.length >> 1];
  return box.map((end, at) => {
    const centre = middle ? Math.log10(at < 2 ? middle.x : middle.y) : (box[at & 2] + box[(at & 2) + 1]) / 2;
    return centre + factor * (end - centre);
  });
}

function roofName({ unit, name, rate, source }) {
  const height = unit === "dram" ? `${figures(1e3 * rate)} GB/s` : figures(rate);
  return `${name} ${height}${source === "measured" ? "" : ` (${source})`}`;
}

// Each roof is cut to the view, and its name belongs to its line, so the two cannot part.
function roofLines(roofs, box, height) {
  const [left, right, bottom, top] = box.map((end) => 10 ** end);
  const dram = roofs.find((roof) => roof.unit === "dram");
  const compute = roofs.filter((roof) => roof !== dram).sort((a, b) => b.rate - a.rate);
  const line = (x0, y0, x1, y1, text, place) => ({
    ...{ type: "line", x0, y0, x1, y1, layer: "below", line: { color: "#333", width: 1 } },
    label: { text: literal(text), yanchor: "bottom", padding: 3, font: { size: isNarrow() ? 9 : 11 }, ...place },
  });
  // Left of a ridge there are no points for a name to cover.
  const width = document.querySelector("main").clientWidth - 70;
  const pixelsLeftOf = (start) => (Math.log10(start / left) / (box[1] - box[0])) * width;
  const hasRoom = (start) => pixelsLeftOf(start) > (isNarrow() ? 110 : 200);
  const fits = (text, start) => text.length * (isNarrow() ? 5.4 : 6.6) < (hasRoom(start) ? pixelsLeftOf(start) : width);
  const lines = [];
  let labelled;
  for (const roof of compute.filter(({ rate }) => rate > bottom && rate < top)) {
    const start = Math.max(left, dram ? roof.rate / dram.rate : left);
    if (start >= right) continue;
    const name = roofName(roof);
    const isCrowded = labelled && (Math.log10(labelled.y0 / roof.rate) / (box[3] - box[2])) * height < 16;
    const place = hasRoom(start) ? { textposition: "start", xanchor: "right" } : { textposition: "end" };
    lines.push(line(start, roof.rate, right, roof.rate, isCrowded ? "" : name, place));
    if (!isCrowded) labelled = lines.at(-1);
    else if (!labelled.label.text.endsWith("\u2026")) {
      const joined = `${labelled.label.text}, ${literal(name)}`;
      labelled.label.text = fits(`${joined}, \u2026`, labelled.x0) ? joined : `${labelled.label.text}, \u2026`;
    }
  }
  if (dram) {
    const [from, to] = [Math.max(left, bottom / dram.rate), Math.min(right, Math.min(top, compute[0]?.rate ?? top) / dram.rate)];
    if (from < to) lines.push(line(from, from * dram.rate, to, to * dram.rate, roofName(dram), { textposition: "start", xanchor: "left", padding: 8 }));
  }
  return lines;
}
