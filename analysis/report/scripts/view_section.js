// The notebooks' sections, as the paper has them.

addView({
  name: "section",
  tab: "Method and notes",
  order: 80,
  needsRun: false,
  isOffered: () => allSections().length > 0,
  draw: sectionView,
});
addView({
  name: "provenance",
  tab: "Provenance",
  order: 90,
  needsRun: false,
  isOffered: () => Boolean(sectionNamed("provenance")),
  draw: () => [sectionNamed("provenance")].filter(Boolean).map(sectionCopy),
});

function sectionView() {
  const sections = allSections();
  const chosen = sectionNamed(state().name) ?? sections[0];
  if (!chosen) return [element("p", {}, "This report has no sections.")];
  const titles = sections.map((section) => [section.dataset.name, section.querySelector("h2").textContent]);
  return [element("div", { class: "controls" }, chooser("Section", "name", titles, chosen.dataset.name)), sectionCopy(chosen)];
}
