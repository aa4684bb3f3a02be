// Every row of a run, and the checks that failed.

addView({ name: "results", tab: "Results", order: 50, draw: resultsView });
addView({ name: "failures", under: "results", draw: failuresView });

const MARKS = {
  all: ["all", () => true],
  stale: ["stale rows", (row) => row.stale],
  set_aside: ["rows left out of the means", (row) => row.set_aside],
};

function resultsView(dataset) {
  const mark = Object.hasOwn(MARKS, state().only) ? state().only : "all";
  const marked = dataset.timings.filter(MARKS[mark][1]);
  const [rows, controls] = filtered(marked, ["family", "problem", "kernel", "regime", "verdict", "status"]);
  controls.prepend(chooser("Show", "only", Object.entries(MARKS).map(([name, [text]]) => [name, text]), mark));
  const failed = dataset.failures.length;
  return [
    element("h2", {}, "Every timing, skip and failure"),
    failed > 0 && element("p", { class: "warning" }, link(counted(failed, "check"), "failures"), " failed, counting probes and experiments."),
    controls,
    timingsTable(rows),
  ];
}

function failuresView({ failures }) {
  const columns = [
    { ...kernelColumn, content: (row) => (row.stage === "timing" ? pointLink(row) : row.kernel) },
    nameColumn("Problem", "problem"),
    textColumn("Case", "case"),
    textColumn("Check", "stage"),
    { ...textColumn("Status", "status"), kind: () => "warning" },
    { ...textColumn("Reason", "reason"), below: true },
  ];
  return [
    element("h2", {}, "The checks that failed"),
    failures.length ? table("failures", usedColumns(columns, failures), failures) : element("p", {}, "No check failed in this run."),
  ];
}
