// The measurements, and their figures as text. The scripts of this folder are joined into one module.

const DATA = JSON.parse(document.getElementById("measurements").textContent);
const DASH = "\u2013";

function unpacked({ columns, data }) {
  return data.map((cells) => Object.fromEntries(columns.map((name, at) => [name, cells[at]])));
}

for (const dataset of DATA.datasets) {
  dataset.columns = dataset.timings.columns;
  dataset.probes = unpacked(dataset.probes);
  dataset.timings = unpacked(dataset.timings);
  dataset.claims = unpacked(dataset.claims);
  dataset.failures = unpacked(dataset.failures);
  for (const row of dataset.timings) {
    row.tops = row.seconds && row.ops ? row.ops / row.seconds / 1e12 : null;
    row.gbps = row.seconds && row.bytes ? row.bytes / row.seconds / 1e9 : null;
  }
}

const distinct = (values) => [...new Set(values)].filter((value) => value != null);
const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const listing = (items) => new Intl.ListFormat("en-GB").format(items);
const byName = new Intl.Collator("en", { numeric: true }).compare;
const geometricMean = (values) =>
  Math.exp(values.reduce((sum, value) => sum + Math.log(value), 0) / values.length);

// At least three significant figures, so that no rate reads as zero.
function figures(value) {
  if (value == null) return DASH;
  return value >= 1000 ? Math.round(value).toLocaleString("en") : value.toPrecision(3).replace("1.00e+3", "1,000");
}

function duration(seconds) {
  if (seconds == null) return DASH;
  const [unit, size] = seconds >= 1 ? ["s", 1] : seconds >= 1e-3 ? ["ms", 1e-3] : ["\u00b5s", 1e-6];
  return `${Number((seconds / size).toPrecision(4))} ${unit}`;
}

const percent = (share) => (share == null ? DASH : `${figures(100 * share)}%`);
const scientific = (value) => (value == null ? DASH : value === 0 ? "0" : value.toExponential(2));

function ratio(row, column) {
  const [value, low, high] = ["", "_low", "_high"].map((end) => row[column + end]?.toFixed(3));
  if (!value) return DASH;
  // Too few samples give no interval.
  return low ? `${value} [${low}, ${high}]` : value;
}

// What a row is compared with: its fastest baseline, or its plain copy or read.
const rivalOf = (row, column) => row[column === "speedup" ? "baseline_title" : "limit_title"];

function rivalsOf(rows, column) {
  const rivals = distinct(rows.map((row) => rivalOf(row, column)));
  // "PyTorch" covers "compiled PyTorch".
  const covering = rivals.filter((rival) => !rivals.some((other) => rival.endsWith(` ${other}`)));
  return covering.join(" or ").replaceAll(" or a plain ", " or ");
}

const verdictOf = (row, column) => row[column === "speedup" ? "verdict" : "of_limit_verdict"];

const isFailed = (row) => !["ok", "unsupported", undefined].includes(row.status);

function remarks(row) {
  const failure = row.status === "ok" ? "" : [row.status, row.reason].filter(Boolean).join(": ");
  const setAside = row.set_aside && `left out of the means, since ${row.set_aside}`;
  return [failure, row.stale && "stale: the code has changed since", row.note, setAside].filter(Boolean).join("; ");
}

function inOneLine(row) {
  const rate = row.tops ? `${figures(row.tops)} TOP/s` : row.gbps && `${figures(row.gbps)} GB/s`;
  const facts = [
    duration(row.seconds),
    rate,
    row.of_roof && `${percent(row.of_roof)} of the ${row.bound_by} roof`,
    row.speedup && `${row.speedup.toFixed(3)} times ${row.baseline}`,
    row.absent_rivals && `${row.absent_rivals} did not run`,
    row.of_limit && `${row.of_limit.toFixed(3)} of ${row.limit_title}`,
    row.stale && "stale",
  ];
  return `${row.kernel}, ${row.problem}, ${row.case}: ${facts.filter(Boolean).join(", ")}`;
}
