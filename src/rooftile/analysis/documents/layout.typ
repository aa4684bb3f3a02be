// The paper's layout. Its title, its text and its results come as JSON.
// Strings from there are set as text. Only an author's formula is evaluated.
#let paper = json(bytes(sys.inputs.content))
#let page-width = 7in
#let column-width = if paper.columns == 2 { 3.375in } else { page-width }
#let unnumbered = ("Abstract", "Acknowledgements", "Acknowledgments")

#set document(title: paper.title, author: paper.authors)
#set page(paper: "us-letter", margin: (x: 0.75in, y: 0.85in), columns: paper.columns, footer: context {
  set text(size: 8pt)
  let origins = paper.origins.join(" and ", default: "no")
  grid(columns: (1fr, auto), [Made from #origins measurements], counter(page).display())
})
#set columns(gutter: 0.25in)
#set text(font: "Libertinus Serif", size: 9.5pt, lang: "en", region: "gb")
#set par(justify: true, leading: 0.52em, spacing: 0.8em)
#set heading(numbering: "1.1")
#show heading: set text(size: 9.5pt)
#show heading.where(level: 1): set text(size: 11pt)
#show heading: set block(above: 1.2em, below: 0.7em)
// The text is not markup, so it gets no smart quotes. A unit stays on one line.
#show regex("'s\\b|s'\\B"): possessive => possessive.text.replace("'", "’")
#show regex("(GB|TOP|TFLOP)/s"): box
#show bibliography: set text(size: 8.5pt)
#show figure.caption: it => align(left, text(size: 8.5pt, it))
#show figure.where(kind: table): set figure.caption(position: top)

#let styled(span) = {
  let body = if span.kind == "cite" {
    cite(label(span.text))
  } else if span.kind == "ref" {
    ref(label(span.text))
  } else if span.kind == "math" {
    eval(span.text, mode: "math")
  } else if span.kind == "code" {
    raw(span.text)
  } else {
    span.text
  }
  if "em" in span { body = emph(body) }
  if "strong" in span { body = strong(body) }
  if "link" in span { body = link(span.link, body) }
  body
}
#let rich(spans) = if type(spans) == str { spans } else { spans.map(styled).join(default: []) }

#let paragraph(block) = if block.style == "heading" {
  heading(level: 2, rich(block.spans))
} else if block.style == "bullet" {
  list.item(rich(block.spans))
} else if block.style == "numbered" {
  enum.item(rich(block.spans))
} else if block.style == "code" {
  raw(block.text, block: true)
} else if block.style == "equation" {
  math.equation(eval(block.text, mode: "math"), block: true)
} else {
  par(rich(block.spans))
}

#let data-table(block) = {
  set text(size: 7.5pt)
  set par(justify: false)
  table(
    columns: block.header.len(),
    align: block.numeric.map(numeric => if numeric { right } else { left }),
    stroke: none,
    inset: (x: 3pt, y: 2pt),
    table.hline(stroke: 0.7pt),
    table.header(..block.header.map(strong)),
    table.hline(stroke: 0.4pt),
    ..block.rows.map(row => row.map(rich)).join(default: ()),
    table.hline(stroke: 0.7pt),
  )
}

// With no height of its own, an image would be cropped to what is left of the column.
#let picture(block) = {
  let (across, down) = block.inches
  let width = calc.min(across * 1in, if block.wide { page-width } else { column-width })
  image("/" + block.path, width: width, height: if down == none { auto } else { width * down / across })
}

#let captioned(block, in-columns) = [
  // A long table may run over pages, and a short one should not.
  #show figure: set std.block(breakable: block.at("rows", default: ()).len() > 45)
  #figure(
    if block.kind == "figure" { picture(block) } else { data-table(block) },
    kind: if block.kind == "figure" { image } else { table },
    caption: rich(block.spans),
    // Typst lets a column's float overflow a column that a wide float has cut short.
    placement: if in-columns and block.wide { top },
    scope: if in-columns and block.wide { "parent" } else { "column" },
  ) #label(block.label)
]

#let render(section, in-columns) = {
  if section.title in unnumbered {
    heading(numbering: none, section.title)
  } else {
    heading(section.title)
  }
  let run = none
  for block in section.blocks {
    if block.other_run != run {
      run = block.other_run
      heading(level: 2, numbering: none)[On the #run]
    }
    if block.kind == "text" { paragraph(block) } else { captioned(block, in-columns) }
  }
}

#place(top + center, float: true, scope: "parent", clearance: 1.6em)[
  #set par(justify: false)
  #text(size: 15pt, weight: "bold", paper.title)

  #text(size: 11pt, paper.authors.join(", ", last: " and "))

  #paper.affiliation

  #if paper.datasets == () [*No measurements are at hand.*] else [
    Measurements: #paper.datasets.join("; ")
  ]

  #strong(paper.missing.join(" ", default: ""))
]

#for section in paper.main { render(section, paper.columns == 2) }

#if paper.references != none {
  bibliography(bytes(paper.references), title: "References", style: "ieee")
}

#if paper.appendix != () {
  set page(columns: 1)
  counter(heading).update(0)
  set heading(numbering: "A.1")
  text(size: 13pt, weight: "bold")[Appendix]
  for section in paper.appendix { render(section, false) }
}
