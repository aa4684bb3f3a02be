// One family, shape by shape: its speed beside a rival's, or every contestant's error.

addView({ name: "family", tab: "Families", order: 30, draw: familyView, isOffered: (dataset) => dataset?.timings.length > 0 });

function familyView(dataset) {
  const families = distinct(dataset.timings.map((row) => row.family));
  const family = state().family ?? families[0];
  if (!family) return [element("h2", {}, "Families"), element("p", {}, "This run timed no kernel.")];
  const all = dataset.timings.filter((row) => row.family === family);
  const sections = allSections().filter((section) => section.dataset.families.split(" ").includes(family));
  const headline = dataset.headlines.problem.find((line) => line.family === family);
  const defaults = { regime: "cold", problem: headline?.problem, kernel: `${family}/auto` };
  const hasErrors = all.some((row) => row.error > 0);
  const comparesErrors = hasErrors && state().against === "error";
  // Errors are compared between the contestants, so no kernel is singled out.
  const [rows, controls] = filtered(all, comparesErrors ? ["regime", "problem"] : ["regime", "problem", "kernel"], defaults);
  const comparisons = [
    rows.some((row) => row.speedup) && ["speedup", "speed with the baseline's"],
    rows.some((row) => row.of_limit) && ["of_limit", `bandwidth with ${rivalsOf(rows, "of_limit")}'s`],
    hasErrors && ["error", "the contestants' errors"],
  ].filter(Boolean);
  const columns = comparisons.map(([column]) => column);
  const column = [state().against, ...columns.filter((each) => each !== "error")].find((each) => columns.includes(each));
  const options = column ? comparisons : [["", "nothing"], ...comparisons];
  if (options.length > 1) controls.append(chooser("Compare", "against", options, column));
  if (!all.length) controls.replaceChildren("This run timed none of its kernels.");
  const resets = ["problem", "kernel", "against", "timings.find", "chart.hide"];
  controls.prepend(chooser("Family", "family", distinct([...families, family]), family, resets));
  const claims = dataset.claims.filter((claim) => claim.family === family).length;
  return [
    element("h2", {}, `The ${family} family`),
    controls,
    column && (comparesErrors ? errorByShape(rows) : speedByShape(rows, column)),
    claims > 0 && element("p", {}, "This family has ", link(counted(claims, "claim"), "claims", { family }), "."),
    all.length > 0 && timingsTable(rows),
    sections.map(sectionCopy),
  ];
}

// A line for each case, and a series for each kernel and problem.
function chartByShape(title, rows, column, mark) {
  const cases = distinct(rows.map((row) => row.case)).sort(byName);
  const varying = ["kernel", "problem"].filter((key) => distinct(rows.map((row) => row[key])).length > 1);
  const nameOf = (row) => varying.map((key) => row[key]).join(", ") || row.kernel;
  const names = distinct(rows.map(nameOf));
  const text = (row) => inOneLine(row) + (column === "error" ? `, error ${scientific(row.error)}` : "");
  const series = names.map((name, index) => {
    const its = rows.filter((row) => nameOf(row) === name);
    const apart = 0.6 * ((index + 0.5) / names.length - 0.5);
    const reach = (end) => its.map((row) => Math.abs((row[`${column}_${end}`] ?? row[column]) - row[column]));
    return {
      ...{ name, marker: look(index) },
      points: its.map((row) => ({ x: row[column], y: cases.indexOf(row.case) + apart, row, text: text(row) })),
      error_x: { array: reach("high"), arrayminus: reach("low"), thickness: 1, width: 0, color: look(index).color },
    };
  });
  const rowPixels = Math.max(18, Math.min(18 + 3 * names.length, 420 / cases.length));
  return lineChart(title, cases, series, { rowPixels, mark });
}

const ratioTitle = (rivals, column) => `${column === "speedup" ? "Speed" : "Bandwidth"} over that of ${rivals}`;

function speedByShape(listed, column) {
  const compared = listed.filter((row) => row[column]);
  const fair = compared.filter((row) => !row.set_aside);
  const rows = fair.length ? fair : compared;
  const isOneSeries = distinct(rows.map((row) => `${row.kernel} ${row.problem}`)).length === 1;
  const mean = isOneSeries && `The geometric mean is ${geometricMean(rows.map((row) => row[column])).toFixed(3)}. `;
  const absent = column === "speedup" ? distinct(rows.flatMap((row) => row.absent_rivals?.split(" "))) : [];
  const rest = listed.length - rows.length;
  return element(
    "div",
    {},
    chartByShape(ratioTitle(rivalsOf(rows, column), column), rows, column, 1),
    element("p", { class: "hint" }, mean, "Bars are 95% intervals. ", rest > 0 && `The table has ${rest} more, with no such ratio or left out of the means.`),
    absent.length > 0 && element("p", { class: "warning" }, `These ratios may be too high: ${listing(absent)} did not run, and may be faster.`),
  );
}

function errorByShape(listed) {
  const solvers = listed.filter((row) => row.role !== "limit");
  const rows = solvers.filter((row) => row.error > 0);
  const exact = solvers.filter((row) => row.error === 0).length;
  return element(
    "div",
    {},
    rows.length > 0 && chartByShape("Relative RMS error against float64", rows, "error"),
    element("p", { class: "hint" }, "The errors are on the timed inputs. ", exact > 0 && `The chart leaves out ${counted(exact, "exact result")}.`),
  );
}
