// Plotly draws and zooms. Pointing is ours, since Plotly names one point where many may coincide,
// and has no keyboard. So is the legend, which then takes no room from the plot and has an address.

const COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"];
const SYMBOLS = ["circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "x"];
const GLYPHS = {
  circle: "\u25cb",
  square: "\u25a1",
  "triangle-up": "\u25b3",
  diamond: "\u25c7",
  "triangle-down": "\u25bd",
  "triangle-left": "\u25c1",
  cross: "+",
  x: "\u00d7",
  "line-ns": "|",
};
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
    .filter((point) => plot.data[point.trace].visible)
    .map((point) => [point, along(plot.layout.xaxis, point.x), along(plot.layout.yaxis, point.y)])
    .filter(([, ...shares]) => shares.every((share) => share >= 0 && share <= 1))
    .map(([point, across, up]) => ({ ...point, left: area.left + across * area.width, top: area.bottom - up * area.height }));
}

const pickedItem = ({ row, text }) => element("li", {}, row ? pointLink(row, text) : text);

const isHidden = (id, name) => `|${state()[`${id}.hide`] ?? ""}|`.includes(`|${name}|`);

// A click hides or shows a series, and a double click shows it alone.
function legend(id, series, onChange) {
  const names = series.map(({ name }) => name);
  const hide = (hidden) => {
    amend({ [`${id}.hide`]: hidden.join("|") });
    buttons.forEach((button, at) => (button.ariaPressed = String(!hidden.includes(names[at]))));
    onChange();
  };
  const buttons = series.map(({ name, marker }) =>
    element(
      "button",
      {
        "aria-pressed": String(!isHidden(id, name)),
        onclick: () => hide(names.filter((each) => isHidden(id, each) !== (each === name))),
        ondblclick: () => hide(names.filter((each) => each !== name)),
      },
      element("b", { style: `color: ${marker.color}`, "aria-hidden": "true" }, GLYPHS[marker.symbol.replace("-open", "")]),
      element("span", {}, name),
    ),
  );
  return element("div", { class: "legend", role: "group", "aria-label": "Series to show" }, buttons);
}

function addPointing(plot, points, picked) {
  const near = ({ clientX, clientY }) =>
    onScreen(plot, points)
      .map((point) => ({ ...point, distance: Math.hypot(point.left - clientX, point.top - clientY) }))
      .filter((point) => point.distance <= REACH_PIXELS)
      .sort((a, b) => a.distance - b.distance);
  let current = -1;
  plot.onpointermove = (event) => {
    if (event.pointerType !== "touch") showTip(near(event).map((point) => point.text), event.clientX, event.clientY);
  };
  plot.onpointerleave = plot.onblur = hideTip;
  // Plotly covers the page during a press, so the release is heard on the window.
  plot.onpointerdown = (down) => {
    const release = (up) => {
      if (Math.hypot(up.clientX - down.clientX, up.clientY - down.clientY) > 6) return;
      const found = near(down);
      amend({ [`${plot.id}.picked`]: found.map((point) => point.number).join("_") });
      picked.replaceChildren(...found.map(pickedItem));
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
// `onZoom` gets the axes' new ranges, or nothing after a reset. `onLegend` hears of a change in the legend.
function chart(label, series, layout, { id = "chart", onZoom, onLegend } = {}) {
  const described = `${label}. The arrow keys step through the points, and Enter opens one.`;
  const plot = element("div", { id, class: "plot", tabindex: 0, role: "application", "aria-label": described });
  plot.style.height = `${layout.height}px`;
  const everyPoint = series
    .flatMap(({ points }, trace) => points.map((point) => ({ ...point, trace })))
    .map((point, number) => ({ ...point, number }));
  const pickedBefore = (state()[`${id}.picked`]?.split("_") ?? []).map((number) => everyPoint[Number(number)]).filter(Boolean);
  const picked = element("ul", { class: "picked", "aria-live": "polite" }, pickedBefore.map(pickedItem));
  const traces = series.map(({ name, points, marker, ...rest }) => ({
    ...{ type: "scatter", mode: "markers", hoverinfo: "skip", visible: !isHidden(id, name) },
    ...{ x: points.map((point) => point.x), y: points.map((point) => point.y) },
    marker: { size: 8, line: { width: 1.3 }, ...marker },
    ...rest,
  }));
  const axis = (own) => ({ automargin: true, zeroline: false, gridcolor: "#e6e6e6", fixedrange: !onZoom, ...own });
  const whole = {
    font: { family: "system-ui, sans-serif", size: isNarrow() ? 10 : 12 },
    margin: { l: 10, r: 10, t: 10, b: 10 },
    showlegend: false,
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
    addPointing(plot, everyPoint, picked);
    plot.on("plotly_doubleclick", () => onZoom?.());
    plot.on("plotly_relayout", (changed) => {
      if (Object.keys(changed).some((name) => name.includes(".range"))) {
        onZoom?.([...plot.layout.xaxis.range, ...plot.layout.yaxis.range]);
      }
    });
    plot.dataset.ready = "";
  });
  const showChosen = () => {
    Plotly.restyle(plot, { visible: series.map(({ name }) => !isHidden(id, name)) });
    onLegend?.();
  };
  return element("div", {}, legend(id, series, showChosen), plot, picked);
}

// Lines of at most `length` letters, as far as the words allow.
function wrapped(text, length) {
  const lines = [];
  for (const word of text.split(" ")) {
    if (lines.length && lines.at(-1).length + word.length < length) lines.push(`${lines.pop()} ${word}`);
    else lines.push(word);
  }
  return lines;
}

// A logarithmic axis has ticks that suit the decades which it spans. It is fixed, so that the legend moves no point.
function valueAxis(values) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  if (most / least <= 4) {
    const margin = 0.04 * (most - least) || 0.05 * most;
    return { range: [least - margin, most + margin], tickformat: "~g" };
  }
  const [from, to] = [least, most].map(Math.log10);
  const decades = to - from;
  const steps = decades > 3 ? [1] : decades > 1.5 || least < 0.01 || isNarrow() ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7, 9];
  const tickvals = [];
  for (let power = Math.floor(from); power <= to + 1; power++) tickvals.push(...steps.map((step) => step * 10 ** power));
  return { type: "log", range: [from - 0.03 * decades, to + 0.03 * decades], tickvals, tickformat: least < 0.01 ? ".1~e" : "~g" };
}

// Values along a line for each label, with a dashed mark at `mark`. A point's y is its label's number.
// Labels that would take too much of the width go above their lines.
function lineChart(title, labels, series, { id, rowPixels = 20, mark } = {}) {
  const width = document.querySelector("main").clientWidth;
  const [letterPixels, linePixels] = isNarrow() ? [6.4, 13] : [7.4, 16];
  const lettersAcross = Math.floor((width - 24) / letterPixels);
  const longestLabel = Math.max(...labels.map((label) => label.length));
  // On a phone the margins take more of what is left.
  const areAbove = longestLabel > (isNarrow() ? 0.4 : 0.45) * lettersAcross;
  const texts = labels.map((label) => wrapped(label, lettersAcross).map(literal));
  // The y axis is in pixels, from the top.
  const tops = [];
  let height = 0;
  for (const lines of texts) {
    if (areAbove) height += linePixels * lines.length + 2;
    tops.push(height);
    height += rowPixels;
  }
  const heightOf = (y) => tops[Math.round(y)] + rowPixels * (0.5 + y - Math.round(y));
  const placed = series.map((each) => ({ ...each, points: each.points.map((point) => ({ ...point, y: heightOf(point.y) })) }));
  const annotation = (lines, at) => ({
    ...{ text: lines.join("<br>"), showarrow: false, align: "left", borderpad: 0, bgcolor: "#fff" },
    ...{ xref: "paper", x: 0, xanchor: "left", y: tops[at], yanchor: "bottom" },
  });
  const values = series.flatMap(({ points }) => points.map((point) => point.x));
  // The title is centred over the plot, which labels at its side make narrower.
  const lettersOverPlot = areAbove ? lettersAcross : lettersAcross - longestLabel;
  const titleLines = wrapped(title, 0.7 * lettersOverPlot).map(literal);
  const layout = {
    height: height + 55 + 18 * titleLines.length,
    // Or Plotly takes room from the title, to give a chart of one line 64 pixels.
    minreducedheight: rowPixels / 2,
    // The scale is on top, where the reader of a long chart begins.
    xaxis: { title: { text: titleLines.join("<br>"), standoff: 8 }, side: "top", tickangle: 0, ...valueAxis(mark ? [...values, mark] : values) },
    yaxis: {
      ...{ tickvals: labels.map((_, at) => heightOf(at)), ticktext: labels.map(literal), showticklabels: !areAbove },
      range: [height, 0],
    },
    annotations: areAbove ? texts.map(annotation) : [],
    shapes: mark ? [{ type: "line", x0: mark, x1: mark, yref: "paper", y0: 0, y1: 1, line: { color: "#444", width: 1, dash: "dash" } }] : [],
  };
  return chart(title, placed, layout, { id });
}
