// Plotly draws and zooms. Pointing is ours, since Plotly names one point where many may coincide,
// and has no keyboard.

const COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"];
const SYMBOLS = ["circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "x"];
const VERDICT_LOOKS = {
  faster: { color: COLOURS[0], symbol: "circle-open" },
  tie: { color: "#6B6B6B", symbol: "square-open" },
  slower: { color: COLOURS[1], symbol: "triangle-left-open" },
};
const REACH_PIXELS = 12;
const MOST_IN_A_TIP = 6;
const tip = document.getElementById("tip");

// Plotly reads tags and entities in any text.
const literal = (text) => String(text).replace(/[&<>]/g, (mark) => `&#${mark.charCodeAt(0)};`);
const look = (index) => ({
  color: COLOURS[index % 7],
  symbol: `${SYMBOLS[(index + Math.floor(index / 7)) % 7]}-open`,
});

function showTip(lines, x, y) {
  const rest = lines.length - MOST_IN_A_TIP;
  tip.textContent = [...lines.slice(0, MOST_IN_A_TIP), ...(rest > 0 ? [`and ${rest} more: click to list all`] : [])].join("\n");
  tip.hidden = !lines.length;
  const { width, height } = tip.getBoundingClientRect();
  const within = (place, size, room) => `${Math.max(8, Math.min(place, room - size - 8))}px`;
  tip.style.left = within(x + 14, width, document.documentElement.clientWidth);
  tip.style.top = within(y + 14 + height > innerHeight ? y - 14 - height : y + 14, height, innerHeight);
}

const hideTip = () => (tip.hidden = true);

// Those of the points that are in view, with their places in the window.
function onScreen(plot, points) {
  const area = plot.querySelector(".nsewdrag").getBoundingClientRect();
  const along = ({ type, range: [from, to] }, value) => ((type === "log" ? Math.log10(value) : value) - from) / (to - from);
  return points
    .filter((point) => plot.data[point.trace].visible !== "legendonly")
    .map((point) => [point, along(plot.layout.xaxis, point.x), along(plot.layout.yaxis, point.y)])
    .filter(([, ...shares]) => shares.every((share) => share >= 0 && share <= 1))
    .map(([point, across, up]) => ({ ...point, left: area.left + across * area.width, top: area.bottom - up * area.height }));
}

function addPointing(plot, points, picked) {
  const near = ({ clientX, clientY }) =>
    onScreen(plot, points)
      .map((point) => ({ ...point, distance: Math.hypot(point.left - clientX, point.top - clientY) }))
      .filter((point) => point.distance <= REACH_PIXELS)
      .sort((a, b) => a.distance - b.distance);
  const item = ({ row, text }) => element("li", {}, row ? pointLink(row, text) : text);
  let current = -1;
  plot.onpointermove = (event) => {
    if (event.pointerType !== "touch") showTip(near(event).map((point) => point.text), event.clientX, event.clientY);
  };
  plot.onpointerleave = plot.onblur = hideTip;
  // Plotly covers the page during a press, so the release is heard on the window.
  plot.onpointerdown = (down) => {
    const release = (up) => {
      if (Math.hypot(up.clientX - down.clientX, up.clientY - down.clientY) > 6) return;
      picked.replaceChildren(...near(down).map(item));
    };
    addEventListener("pointerup", release, { once: true });
  };
  plot.onkeydown = (event) => {
    const shown = onScreen(plot, points).sort((a, b) => a.left - b.left || b.top - a.top);
    const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
    if (step && shown.length) {
      event.preventDefault();
      current = (Math.max(current + step, -1) + shown.length) % shown.length;
      showTip([shown[current].text], shown[current].left, shown[current].top);
    }
    if (event.key === "Enter" && shown[current]?.row) location.assign(pointAddress(shown[current].row));
    if (event.key === "Escape") hideTip();
  };
}

// Each of `series` has a name, a marker and points. A point has x, y and text, and a row if it opens one.
// `onZoom` gets the axes' new ranges, or nothing after a reset.
function chart(label, series, layout, onZoom) {
  const described = `${label}. The arrow keys step through the points, and Enter opens one.`;
  const plot = element("div", { id: "chart", class: "plot", tabindex: 0, role: "application", "aria-label": described });
  plot.style.height = `${layout.height}px`;
  const picked = element("ul", { class: "picked", "aria-live": "polite" });
  const traces = series.map(({ name, points, marker, ...rest }) => ({
    ...{ type: "scatter", mode: "markers", hoverinfo: "skip", name: literal(name) },
    ...{ x: points.map((point) => point.x), y: points.map((point) => point.y) },
    marker: { size: 8, line: { width: 1.3 }, ...marker },
    ...rest,
  }));
  const axis = (own) => ({ automargin: true, zeroline: false, gridcolor: "#e6e6e6", fixedrange: !onZoom, ...own });
  const whole = {
    font: { family: "system-ui, sans-serif", size: isNarrow() ? 10 : 12 },
    margin: { l: 10, r: 10, t: 30, b: 10 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    // A finger that drags should scroll the page. It zooms by the buttons.
    dragmode: onZoom && !matchMedia("(pointer: coarse)").matches ? "zoom" : false,
    hovermode: false,
    ...layout,
    xaxis: axis(layout.xaxis),
    yaxis: axis(layout.yaxis),
  };
  // Plotly's own reset would choose a range that cuts off the roofs.
  const config = { responsive: true, displayModeBar: false, doubleClick: false, showTips: false };
  // Plotly needs the element's width, which it has once the view is on the page.
  queueMicrotask(async () => {
    await Plotly.newPlot(plot, traces, whole, config);
    addPointing(plot, series.flatMap(({ points }, trace) => points.map((point) => ({ ...point, trace }))), picked);
    plot.on("plotly_doubleclick", () => onZoom?.());
    plot.on("plotly_relayout", (changed) => {
      if (Object.keys(changed).some((name) => name.includes(".range"))) {
        onZoom?.([...plot.layout.xaxis.range, ...plot.layout.yaxis.range]);
      }
    });
    plot.dataset.ready = "";
  });
  return element("div", {}, plot, picked);
}

// Ratios along a line for each label, with a mark at one.
function ratioChart(title, labels, series, rowPixels) {
  const line = { color: "#444", width: 1, dash: "dash" };
  const values = series.flatMap(({ points }) => points.map((point) => point.x));
  const isWide = Math.max(...values) / Math.min(...values) > 4;
  return chart(title, series, {
    height: 90 + rowPixels * labels.length + (isNarrow() ? 14 : 5) * series.length,
    showlegend: true,
    xaxis: { title: { text: literal(title) }, ...(isWide && { type: "log", dtick: "D2", tickformat: "~g" }) },
    yaxis: { tickvals: [...labels.keys()], ticktext: labels.map(literal), range: [labels.length - 0.5, -0.5] },
    shapes: [{ type: "line", x0: 1, x1: 1, yref: "paper", y0: 0, y1: 1, line }],
  });
}
