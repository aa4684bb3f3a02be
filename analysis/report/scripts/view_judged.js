// A run of `rooftile judge`: what its verdicts add up to, and a row for each solution.

addView({ name: "judged", tab: "Judged", order: 70, needsRun: false, isOffered: () => DATA.judged.length > 0, draw: judgedView });

const twoPlaces = (value) => value?.toFixed(2) ?? DASH;

function judgedView() {
  const run = DATA.judged.find((each) => each.id === state().judged) ?? DATA.judged[0];
  if (!run) return [element("p", {}, "This report has no run of the judge.")];
  const all = unpacked(run.rows);
  const [rows, controls] = filtered(all, ["verdict"]);
  const titles = DATA.judged.map(({ id, title }) => [id, title]);
  const counts = [
    textColumn("Verdict", "verdict"),
    figureColumn("Count", "count", String),
    figureColumn("Pass the usual check", "usual_check", (count) => String(count ?? DASH)),
    figureColumn("Pass it at 1e-2", "loose_check", (count) => String(count ?? DASH)),
  ];
  const shares = Object.keys(run.speedups[0] ?? {}).filter((key) => key.startsWith("fast_"));
  const speedups = [
    nameColumn("Speedup over", "against"),
    ...shares.map((key) => figureColumn(key, key, twoPlaces)),
    figureColumn("Geometric mean of the right", "mean", twoPlaces),
  ];
  const meaning = "fast_p is the share of the solutions that are right and more than p times as fast. Those whose task is bad, or that were not judged, are left out.";
  return [
    element("h2", {}, run.hasSolutions ? "Which solutions are right, and how fast?" : "Which tasks can be judged?"),
    element("div", { class: "controls" }, chooser("Run", "judged", titles, run.id, ["verdict", "verdicts.find"])),
    run.onCpu && element("p", { class: "warning" }, "This ran on the CPU, so its times say nothing of a GPU."),
    definitions({ Corpus: run.corpus, Mode: run.evalMode ? "Eval" : "Training", "Judged by commit": run.commit }),
    table("counts", usedColumns(counts, run.counts), run.counts),
    run.speedups.length > 0 && [table("speedups", speedups, run.speedups), element("p", { class: "hint" }, meaning)],
    element("h3", {}, run.hasSolutions ? "Each solution" : "Each task"),
    controls,
    table("verdicts", usedColumns(judgedColumns(run), rows), rows, { fields: run.rows.columns }),
  ];
}

function judgedColumns({ hasSolutions }) {
  const script = (row) => row.script && (row.confirmed ? "its script shows the fault" : "its script did not show the fault");
  return [
    hasSolutions ? nameColumn("Solution", "solution") : nameColumn("Task", "task"),
    textColumn("Verdict", "verdict"),
    textColumn("Precision", "precision"),
    textColumn("Usual check", "usual_check"),
    figureColumn("Time", "seconds", duration),
    !hasSolutions && figureColumn("Eager", "eager_seconds", duration),
    textColumn("Baseline", "baseline"),
    withSmallPrint(figureColumn("Speedup", "speedup", (_, row) => ratio(row, "speedup"))),
    figureColumn("With the host", "speedup_with_host", twoPlaces),
    figureColumn("Over eager", "speedup_over_eager", twoPlaces),
    figureColumn("Claimed", "claimed_speedup", twoPlaces),
    { heading: "Reason", text: (row) => [row.reason, script(row), row.note].filter(Boolean).join("; ") || DASH, below: true },
  ];
}
