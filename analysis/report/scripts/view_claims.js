// Each claim with its verdict, and the rows that it rests on.

addView({ name: "claims", tab: "Claims", order: 20, draw: claimsView, isOffered: (dataset) => dataset?.claims.length > 0 });
addView({ name: "claim", under: "claims", draw: claimView });

// In the order in which a reader needs them.
const VERDICTS = { fails: "fails", inconclusive: "inconclusive", misses: "misses", holds: "holds", not_tested: "not tested" };

const claimLink = (text, name) => link(text, "claim", { name });
const rowCount = (claim) => claim.sides.reduce((sum, side) => sum + side.rows.length, 0);
// Enough figures that a value which misses never reads as its threshold.
function claimedValue({ value, threshold }) {
  if (value == null) return DASH;
  const rounded = Number(value.toPrecision(4));
  return String(rounded === Number(threshold.split(" ").at(-1)) ? value : rounded);
}

function claimsView(dataset) {
  const rank = (claim) => Object.keys(VERDICTS).indexOf(claim.verdict);
  const ranked = dataset.claims.toSorted((a, b) => rank(a) - rank(b));
  const [claims, controls] = filtered(ranked, ["family", "verdict"]);
  const columns = [
    {
      heading: "Claim",
      text: ({ says, claim }) => `${says} ${claim}`,
      content: ({ says, claim }) => [says, " ", element("span", { class: "name" }, claim)],
      kind: () => "sentence",
    },
    { heading: "Verdict", text: (claim) => VERDICTS[claim.verdict], value: rank, kind: (claim) => claim.verdict },
    figureColumn("Value", "value", (_, claim) => claimedValue(claim)),
    textColumn("Threshold", "threshold"),
    {
      heading: "Rests on",
      text: (claim) => counted(rowCount(claim), "row"),
      value: rowCount,
      content: (claim) => claimLink(counted(rowCount(claim), "row"), claim.claim),
    },
    { heading: "Reason", text: reasonOf, below: true },
  ];
  return [
    element("h2", {}, "Do the claims hold?"),
    element("p", {}, dataset.claimsStanding, dataset.origin === "recorded" && " These measurements were recorded earlier, so this is no reproduction."),
    controls,
    table("claims", columns, claims, { firstRows: claims.length }),
  ];
}

// A reason may begin with a kernel's name, whose case must stay.
const asSentence = (reason) => `${/^\S*[/\d_]/.test(reason) ? reason : capitalised(reason)}.`;
const reasonOf = (claim) => (claim.value == null ? "" : `${capitalised(claim.quantity)} is ${claimedValue(claim)}. `) + asSentence(claim.reason);
const verdictLabel = ({ verdict }) => element("span", { class: verdict }, VERDICTS[verdict]);

function claimView(dataset) {
  const named = (its) => its.claims.find((each) => each.claim === state().name);
  const claim = named(dataset);
  if (!claim) return [element("h2", {}, "No such claim"), element("p", {}, `This report has none named ${state().name ?? ""}.`)];
  const elsewhere = DATA.datasets
    .filter((other) => other !== dataset && named(other))
    .map((other) => {
      const its = named(other);
      const there = link(other.title, "claim", { gpu: other.id, name: claim.claim });
      return element("div", {}, there, ": ", verdictLabel(its), its.value != null && `, at ${claimedValue(its)}`);
    });
  const allowance = claim.variation > 0 ? ` A miss by up to ${claim.variation}, as runs vary, is inconclusive.` : "";
  return [
    element("h2", {}, claim.says),
    definitions({
      Verdict: verdictLabel(claim),
      Reason: reasonOf(claim),
      Threshold: `${capitalised(claim.quantity)} must be ${claim.threshold}.${allowance}`,
      "Made for": claim.made_for === "*" ? "Every GPU" : listing(String(claim.made_for).split(" ")),
      Name: `${claim.claim}, of the ${claim.family} family`,
      "In other runs": elsewhere.length > 0 && elsewhere,
    }),
    claim.sides.map((side, number) => sideOfClaim(side, number, dataset)),
  ];
}

function sideOfClaim(side, number, dataset) {
  const isTimings = side.table === "benchmarks";
  const all = isTimings ? dataset.timings : unpacked(dataset.claimRows[side.table]);
  const rows = side.rows.map((at) => all[at]).sort((a, b) => isFailed(b) - isFailed(a));
  const conditions = Object.entries(side.where).map(([column, globs]) => `${column} is ${[globs].flat().join(" or ")}`);
  const name = `side${number + 1}`;
  return [
    element("h3", {}, `${counted(rows.length, "row")} of ${side.table}.csv`),
    conditions.length > 0 && element("p", { class: "hint" }, `These are the family's rows where ${listing(conditions)}.`),
    rows.length > 0 && (isTimings ? timingsTable(rows, { name }) : rawTable(name, rows, side.column)),
  ];
}

// Any table, under its own columns' names. The claimed column follows the kernel, and sentences go below.
function rawTable(name, rows, claimed) {
  const fields = Object.keys(rows[0]);
  const shown = (value) => (typeof value === "number" && !Number.isInteger(value) ? String(Number(value.toPrecision(5))) : String(value ?? DASH));
  const columns = distinct(["kernel", claimed, ...fields])
    .filter((field) => fields.includes(field) && (field !== "stale" || rows.some((row) => row.stale)))
    .map((field) => ({
      ...textColumn(field, field),
      text: (row) => shown(row[field]),
      numeric: rows.some((row) => typeof row[field] === "number"),
      wraps: ["kernel", "problem"].includes(field),
      below: field !== "case" && rows.some((row) => typeof row[field] === "string" && row[field].includes(" ") && row[field].length > 40),
      kind: (row) => field === "status" && isFailed(row) && "warning",
    }))
    .map((column) => (column.below ? { ...column, content: (row) => [element("i", {}, `${column.heading}: `), column.text(row)] } : column));
  return table(name, usedColumns(columns, rows), rows, { fields });
}
