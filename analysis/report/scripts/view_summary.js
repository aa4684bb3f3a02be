// The result in words, losses included, and then beside each kind of rival.

addView({ name: "summary", tab: "Summary", order: 10, draw: summaryView });
addView({ name: "line", under: "summary", draw: lineView });

// A dataset's lines of one unit, family or problem, with their rows from the worst to the best.
function linesOf(dataset, unit, column) {
  return dataset.headlines[unit]
    .filter((line) => line.column === column)
    .map((line) => ({ ...line, rows: line.rows.map((at) => dataset.timings[at]).sort((a, b) => a[column] - b[column]) }));
}

const rowsCompared = (dataset, column) =>
  linesOf(dataset, "family", column)
    .flatMap((line) => line.rows)
    .sort((a, b) => a[column] - b[column]);
const countOf = (verdict, rows, column) => rows.filter((row) => verdictOf(row, column) === verdict).length;

function summaryView(dataset) {
  const findings = [troubles(dataset), besideLibraries(dataset), besideLimits(dataset), claimsFinding(dataset), validation(dataset)];
  return [
    element("h2", {}, `How fast are our kernels on the ${dataset.name}?`),
    element("ul", { class: "findings" }, findings.flat().filter(Boolean)),
    comparison(dataset, "speedup", "Beside the fastest library", "chart"),
    comparison(dataset, "of_limit", "Beside moving as many bytes, with no arithmetic", "limits"),
  ];
}

const finding = (...parts) => element("li", {}, parts);
const warning = (...parts) => element("li", { class: "warning" }, parts);

function troubles({ failures, claims, timings }) {
  const kernels = distinct(failures.map((row) => row.kernel));
  const named = kernels.length > 5 ? [...kernels.slice(0, 4), `${kernels.length - 4} more`] : kernels;
  const failing = claims.filter((claim) => claim.verdict === "fails");
  const stale = timings.filter((row) => row.stale).length;
  return [
    failures.length > 0 && warning(link(counted(failures.length, "check"), "failures"), ` failed, of ${listing(named)}.`),
    failing.slice(0, 3).map((claim) => warning("This claim fails: ", claimLink(claim.says, claim.claim))),
    stale > 0 && warning("The code has changed since ", link(counted(stale, "stale row"), "results", { only: "stale" }), ` ${stale === 1 ? "was" : "were"} measured.`),
  ].flat();
}

function besideLibraries(dataset) {
  const rows = rowsCompared(dataset, "speedup");
  if (!rows.length) return [finding("No kernel was timed beside a library.")];
  const [faster, tied, slower] = ["faster", "tie", "slower"].map((verdict) => countOf(verdict, rows, "speedup").toLocaleString("en"));
  const mark = linesOf(dataset, "family", "speedup").find((line) => line.mark)?.mark ?? "";
  // A case that is left out of the means can still be the worst.
  const kernels = new Set(rows.map((row) => row.kernel));
  const losses = dataset.timings.filter((row) => kernels.has(row.kernel) && row.regime === "cold" && row.verdict === "slower");
  const [worst] = losses.sort((a, b) => a.speedup - b.speedup);
  return [
    finding(
      "Beside the fastest library, they are ",
      element("strong", {}, `faster in ${faster} of ${counted(rows.length, "case")}`),
      `, tied in ${tied} and slower in ${slower}. The median speedup is ${medianOf(rows, "speedup")}${mark}.`,
    ),
    worst && finding("The worst loss to a library is ", element("strong", {}, worst.speedup.toFixed(3)), ` of the speed of ${worst.baseline_title}, on `, caseLink(worst), "."),
  ];
}

function besideLimits(dataset) {
  const rows = rowsCompared(dataset, "of_limit");
  if (!rows.length) return null;
  return finding(
    "Memory-bound kernels reach a median ",
    element("strong", {}, medianOf(rows, "of_limit")),
    ` of the bandwidth of ${rivalsOf(rows, "of_limit")}, over ${counted(rows.length, "case")}. The lowest is ${rows[0].of_limit.toFixed(3)}, on `,
    pointLink(rows[0], rows[0].problem),
    ".",
  );
}

const caseLink = (row) => pointLink(row, `${row.problem} at ${row.case}`);
// The rows are in order.
const medianOf = (rows, column) => ((rows[rows.length >> 1][column] + rows[(rows.length - 1) >> 1][column]) / 2).toFixed(2);
const claimsFinding = ({ claimsStanding }) => claimsStanding && finding(claimsStanding, " ", link("See the claims", "claims"), ".");

function validation({ timings, failures }) {
  const timed = timings.filter((row) => row.status === "ok").length;
  const setAside = timings.filter((row) => row.set_aside).length;
  const unchecked = timings.filter((row) => row.status === "ok" && row.stale == null).length;
  return finding(
    `The run has ${counted(timed, "timing")}, each validated first. `,
    !failures.length && "No kernel failed. ",
    "These figures are for a cold cache",
    setAside > 0 && [", and leave out ", link(counted(setAside, "comparison"), "results", { only: "set_aside" }), " that would mislead"],
    ". ",
    unchecked > 0 && `No build was at hand to check that ${unchecked === timed ? "they" : unchecked.toLocaleString("en")} are of today's code.`,
  );
}

function comparison(dataset, column, heading, id) {
  const unitKey = `${id}.unit`;
  const unit = state()[unitKey] === "problem" ? "problem" : "family";
  const lines = linesOf(dataset, unit, column);
  if (!lines.length) return null;
  const points = lines.flatMap(({ rows }, y) => rows.map((row) => ({ x: row[column], y, row, text: inOneLine(row) })));
  const series = Object.entries(VERDICT_LOOKS).map(([verdict, marker]) => ({
    ...{ name: verdict === "tie" ? "tied" : verdict, marker },
    points: points.filter(({ row }) => verdictOf(row, column) === verdict),
  }));
  const labels = lines.map(({ label, against, mark }) => `${label}, against ${against}${mark}`);
  const means = lines.map(({ mean }, y) => ({ x: mean, y, text: `${labels[y]}: geometric mean ${mean.toFixed(3)}` }));
  series.push({ name: "geometric mean", marker: { symbol: "line-ns-open", color: "#000", size: 16, line: { width: 2.5 } }, points: means });
  const title = ratioTitle(column === "speedup" ? "the rival" : rivalsOf(points.map(({ row }) => row), column), column);
  const problems = linesOf(dataset, "problem", column);
  return [
    element("div", { class: "controls" }, element("h3", {}, heading), chooser("A line for each", unitKey, ["family", "problem"], unit)),
    lineChart(title, labels, series, { id, mark: 1 }),
    column === "speedup" && dataset.footnote && element("p", { class: "hint" }, dataset.footnote),
    table(column, SUMMARY_COLUMNS, problems, { firstRows: isNarrow() ? 8 : problems.length }),
  ];
}

const verdictColumn = (heading, verdict) => ({ heading, numeric: true, text: ({ rows, column }) => String(countOf(verdict, rows, column)) });
const SUMMARY_COLUMNS = [
  {
    ...textColumn("Problem", "label"),
    content: ({ label, family, kernel, column }) => link(label, "line", { family, kernel, name: label, against: column }),
  },
  textColumn("Against", "against"),
  { ...figureColumn("Mean [95%]", "mean", (_, line) => line.interval + line.mark), kind: (line) => line.verdict },
  verdictColumn("Faster", "faster"),
  verdictColumn("Tied", "tie"),
  verdictColumn("Slower", "slower"),
  { heading: "Best", numeric: true, text: ({ rows, column }) => rows.at(-1)[column].toFixed(3) },
  {
    ...{ heading: "Worst", numeric: true, text: ({ rows: [row], column }) => row[column].toFixed(3) },
    kind: ({ rows: [row], column }) => verdictOf(row, column),
  },
  { heading: "At", text: (line) => line.rows[0].case, content: ({ rows: [row] }) => pointLink(row, row.case) },
];

// Exactly the cases that one line of the summary counts.
function lineView(dataset) {
  const { family, kernel, name, against } = state();
  const line = linesOf(dataset, "problem", against).find((each) => each.family === family && each.kernel === kernel && each.label === name);
  const wholeFamily = link(`the ${family} family`, "family", { family, kernel, against, problem: line?.problem });
  if (!line) return [element("h2", {}, "No such line"), element("p", {}, `${dataset.title} has none for ${name}. See `, wholeFamily, ".")];
  const problems = distinct(line.rows.map((row) => row.problem));
  const setAside = dataset.timings.filter((row) => row.set_aside && row.kernel === kernel && problems.includes(row.problem)).length;
  return [
    element("h2", {}, `${line.label}, against ${line.against}`),
    element(
      "p",
      {},
      `Over ${counted(line.rows.length, "case")} of ${counted(problems.length, "problem")}, the geometric mean is ${line.interval}. See `,
      wholeFamily,
      ` for the other kernels${setAside ? `, and for ${counted(setAside, "case")} left out of this mean` : ""}.`,
    ),
    speedByShape(line.rows, against),
    timingsTable(line.rows),
  ];
}
