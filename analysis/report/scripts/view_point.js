// One timing, down to its raw samples, its error and its code.

addView({ name: "point", under: "results", draw: pointView });

function pointView(dataset) {
  const asked = state();
  const contest = dataset.timings.filter((row) => ["family", "problem", "case", "regime"].every((key) => row[key] === asked[key]));
  const row = contest.find((each) => each.kernel === asked.kernel);
  if (!row) return [element("h2", {}, "No such timing"), element("p", {}, `${dataset.title} has none for ${asked.kernel} at ${asked.case}.`)];
  const baseline = contest.find((each) => each.kernel === row.baseline);
  return [
    element("h2", {}, `${row.kernel} on ${row.problem}, ${row.case}, ${row.regime}`),
    remarks(row) && element("p", { class: "warning" }, remarks(row)),
    facts(row, dataset),
    element("h3", {}, "Timed in the same rounds"),
    timingsTable(contest, { stated: ["Problem", "Case"] }),
    ...errorsOf(contest, dataset),
    ...(row.microseconds ? samplesOf([row, baseline].filter(Boolean)) : []),
    ...codeOf(row),
  ];
}

const probesOf = (row, dataset) => dataset.probes.find((each) => each.kernel === row.kernel && each.problem === row.problem);

// A limit solves another problem, so its error is none of this contest's.
function errorsOf(contest, dataset) {
  const rows = contest.filter((row) => row.role !== "limit" && row.error != null);
  if (!rows.length) return [];
  const least = Math.min(...rows.map((row) => row.error));
  const worstCell = (row) => probesOf(row, dataset)?.worst_error;
  const columns = [
    kernelColumn,
    textColumn("Role", "role"),
    figureColumn("Relative RMS error", "error", scientific),
    least > 0 && figureColumn("Over the least", "error", (error) => (error / least).toFixed(2)),
    figureColumn("Bias", "bias", scientific),
    { heading: "Worst cell's share of its bound", numeric: true, value: worstCell, text: (row) => percent(worstCell(row)) },
  ];
  return [
    element("h3", {}, "Errors against float64"),
    element("p", { class: "hint" }, "The error and the bias are on the timed inputs. The worst cell is over all of the problem's probes."),
    table("errors", usedColumns(columns, rows), rows.toSorted((a, b) => a.error - b.error)),
  ];
}

function facts(row, dataset) {
  const probes = probesOf(row, dataset);
  const place = dataset.timings.indexOf(row);
  const claims = dataset.claims.filter(({ sides }) => sides.some((side) => side.table === "benchmarks" && side.rows.includes(place)));
  return definitions({
    "Median time": row.seconds && duration(row.seconds) + (row.seconds_low ? ` [${duration(row.seconds_low)}, ${duration(row.seconds_high)}]` : ""),
    Rates: [row.tops && `${figures(row.tops)} TOP/s`, row.gbps && `${figures(row.gbps)} GB/s`].filter(Boolean).join(", "),
    "Share of the roof": row.of_roof && `${percent(row.of_roof)}, ${row.bound_by}-bound`,
    [`Speed over ${row.baseline}`]: row.speedup && `${ratio(row, "speedup")}: ${row.verdict}, with a noise floor of ${percent(row.noise_floor)}`,
    [`Bandwidth over ${row.limit_title}'s`]: row.of_limit && ratio(row, "of_limit"),
    "Error against float64":
      row.error != null &&
      `${scientific(row.error)} relative RMS, with a bias of ${scientific(row.bias)}` +
        (row.baseline_error == null ? "" : `; the baseline's is ${scientific(row.baseline_error)}`),
    Probes:
      probes &&
      `${probes.passed} passed and ${probes.failed} failed` +
        (probes.worst_error == null ? "" : `; the worst cell used ${percent(probes.worst_error)} of its bound`),
    Power: row.watts && `${figures(row.watts)} W`,
    Registers: row.registers && `${row.registers}, with ${row.spill_bytes} bytes spilled`,
    Library: [row.library, row.variant].filter(Boolean).join(", "),
    Measured: `${row.date}, code hash ${row.hash ?? DASH}`,
    Claims: claims.length > 0 && claims.map(({ claim }, at) => [at > 0 && ", ", claimLink(claim, claim)]),
  });
}

function samplesOf(rows) {
  const series = rows.map(({ kernel, microseconds }, index) => ({
    ...{ name: kernel, marker: look(index) },
    points: String(microseconds).split(" ").map((time, at) => ({
      ...{ x: at + 1, y: Number(time), kernel },
      text: `${kernel}, round ${at + 1}: ${time} \u00b5s`,
    })),
  }));
  const columns = [
    { heading: "Kernel", text: (point) => point.kernel },
    { heading: "Round", numeric: true, text: (point) => String(point.x) },
    { heading: "Microseconds", numeric: true, text: (point) => String(point.y) },
  ];
  const axes = { xaxis: { title: { text: "Round" } }, yaxis: { title: { text: "Microseconds" } } };
  return [
    element("h3", {}, "Raw samples"),
    chart("Raw samples", series, { height: 260, ...axes }),
    element("details", {}, element("summary", {}, "As a table"), table("samples", columns, series.flatMap(({ points }) => points))),
  ];
}

function codeOf({ files, launches, stale, withheld }) {
  if (withheld) return [element("h3", {}, "Code"), element("p", { class: "hint" }, "Its source is private. The setting share_sources=true shows it here.")];
  if (!files) return [];
  const source = (name) => element("details", {}, element("summary", {}, name), element("pre", { tabindex: 0 }, DATA.sources[name]));
  return [
    element("h3", {}, "Code"),
    stale !== false &&
      element("p", { class: "hint" }, "This is today's source. ", stale ? "It has changed since the timing." : "No build was at hand to check that it is what was timed."),
    launches && element("pre", { class: "wrapped" }, launches),
    ...files.split("\n").map(source),
  ];
}
