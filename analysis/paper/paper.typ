// The paper's frame. Its sections and every number in them come from the notebooks, as JSON.
// Strings from there are set as text and are never evaluated as markup.
#let content = json(bytes(sys.inputs.content))
#let title = "What Is Left of a Win? Checking and Timing Tensor-Core Kernels"

#set document(title: title)
#set page(paper: "us-letter", margin: (x: 0.75in, y: 0.85in), columns: 2, footer: context {
  set text(size: 8pt)
  let origins = content.origins.join(" and ", default: "no")
  grid(columns: (1fr, auto), [rooftile, from #origins measurements], counter(page).display())
})
#set columns(gutter: 0.25in)
#set text(font: "Libertinus Serif", size: 9.5pt, lang: "en", region: "gb")
#set par(justify: true, leading: 0.52em, spacing: 0.8em)
#set heading(numbering: "1")
#show heading: set text(size: 11pt)
#show heading: set block(above: 1.2em, below: 0.7em)
// Text from the notebooks is not markup, so it gets no smart quotes. A unit stays on one line.
#show regex("'s\\b|s'\\B"): possessive => possessive.text.replace("'", "’")
#show regex("(GB|TOP|TFLOP)/s"): box
#show bibliography: set text(size: 8.5pt)
#show figure.caption: it => align(left, text(size: 8.5pt, it))
#show figure.where(kind: table): set figure.caption(position: top)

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
    ..block.rows.flatten(),
    table.hline(stroke: 0.7pt),
  )
}

// With no height of its own, an image would be cropped to what is left of the column.
#let picture(block) = {
  let width = if block.wide { 7in } else { 3.375in }
  image("/" + block.path, width: width, height: width * block.aspect)
}

// The main text has these sections, and so a fixed length. Any other family's is in the appendix.
#let argument = (
  "method", "checking", "shortcuts", "summary", "peak", "memory", "roofline", "gemm", "grouped", "attention",
  "numerics", "conv", "scan", "rows", "elementwise", "llama", "gpus", "threats", "conclusion",
)
#let is-main(section, block) = section.name in argument and not block.appendix

// Each block with its label. A paragraph also gets those of the floats between it and the next, and
// those of the appendix if they are about its own dataset.
#let labelled(section) = {
  let blocks = ()
  for (index, block) in section.blocks.filter(block => block.in_paper).enumerate() {
    let own = label(section.name + "-" + str(index))
    let paragraphs = range(index).filter(earlier => {
      let it = blocks.at(earlier)
      it.kind == "text" and (it.dataset == block.dataset or not block.appendix and not it.appendix)
    })
    if block.kind != "text" and paragraphs != () { blocks.at(paragraphs.last()).floats.push(own) }
    blocks.push(block + (label: own, floats: ()))
  }
  blocks
}

#let render(section, main: true) = {
  let blocks = labelled(section).filter(block => is-main(section, block) == main)
  if blocks == () { return }
  heading(section.title + if not main and section.name in argument { " (details)" })
  for block in blocks {
    if block.kind == "text" {
      par(block.text + if block.floats != () [ See #block.floats.map(ref).join(", ", last: " and ").])
    } else [
      // A long table may run over pages, and a short one should not.
      #show figure: set std.block(breakable: block.at("rows", default: ()).len() > 45)
      #figure(
        if block.kind == "figure" { picture(block) } else { data-table(block) },
        kind: if block.kind == "figure" { image } else { table },
        caption: block.caption,
        // Typst lets a column's float overflow a column that a wide float has cut short.
        placement: if main and block.wide { top },
        scope: if main and block.wide { "parent" } else { "column" },
      ) #block.label
    ]
  }
}
#let render-between(first, end) = for section in content.sections {
  if first <= section.order and section.order < end { render(section) }
}

// Which selection measures each section, and which figures, tables and claims come of it.
#let guide() = {
  let rows = for section in content.sections.filter(section => section.families != ()) {
    let floats = labelled(section).filter(block => block.kind != "text")
    ((
      section.families.join(", ").replace("*", "(leave it out)"),
      floats.map(block => ref(block.label)).join(", "),
      section.claims.join(", "),
    ),)
  }
  let header = ("only=", "Makes", "Supports")
  data-table((header: header, numeric: (false,) * 3, rows: if rows == none { () } else { rows }))
}

#place(top + center, float: true, scope: "parent", clearance: 1.6em)[
  #text(size: 15pt, weight: "bold", title)

  #if content.datasets == () [No measurements are at hand.] else [
    Measurements: #content.datasets.join("; ")
  ]

  #strong(content.missing.join(" ", default: ""))
]

#heading(numbering: none)[Abstract]

A new GPU kernel is usually announced as correct and a few percent faster than the vendor's library. We
ask how large the errors of the usual test and the usual benchmark are beside such a win, give a protocol
that removes them, and hold our own tensor-core kernels to it. #content.findings.join(" ") The protocol,
the kernels and the raw samples are one artifact, rooftile, and this paper is its output.

= Introduction

The libraries that a new matrix kernel must beat already run near the hardware's limits, so a real win is
small. It is usually established by comparing one output with a reference, and by timing a loop on a few
shapes. More and more kernels are now found by a search or written by a language model @kernelbench, and
a search will exploit any hole in that procedure without meaning to.

A small win is worth believing only if the procedure's own errors are smaller. This paper measures those
errors, and then asks what remains of our own wins once they are removed. It contributes:

- A protocol in which nothing is timed before it is validated, the timed calls are checked too, and the
  library competes in the same rounds with its best settings.
- A set of kernels with one planted fault each, which shows what the usual checks let through.
- The size of common shortcuts, measured on the same runs as the win that they would inflate.
- Hopper kernels for matrix products, attention, convolution and the operations that memory bounds, with every loss
  reported, and with the cause of each result where we know it.
- What those kernels do for a language model that we did not write, split into fusion and faster kernels.

No result here is typed by hand. Each is computed from stored samples, and the sentences that depend on one
change with it. _Recorded_ measurements ship with the source, and _fresh_ ones were made by whoever built this
copy. One is marked _stale_ if its code, launch or problem has changed since. The main text follows one run,
the fresh one if there is one; the appendix and the report beside this paper have the others.

#render-between(0, 90)

= Related work

*Checking and timing.* KernelBench @kernelbench grades generated kernels against PyTorch on random inputs,
and scores the share that are both correct and faster. Our mutants ask what a test of that kind can miss.
NVIDIA's nvbench @nvbench also times kernels cold and owns the clock, and the source has a script that holds
our timer against it. We add the validation, and the interleaved baseline.

*Roofs.* The roofline @roofline bounds a kernel by its arithmetic intensity, and the Empirical Roofline
Toolkit @ert measures its roofs with small kernels. We do the same under the kernels' own protocol, because
a datasheet's clock need not hold under load. Luo and others @hopper dissect Hopper with microbenchmarks, its
tensor cores and TMA among them. Our instruction loops cover some of that ground, and check that each loop did
the work that it is credited with.

*Fast kernels.* We claim no new design. CUTLASS @cutlass offers the parts of a fast GEMM at every level, and
FlashAttention-3 @flash overlaps computation with data movement by specialising warps, as we do. Its successor for
Blackwell @flash4 keeps a row's maximum until that has grown by a margin, which spares most rescaling; we do not
look for the maximum at all until a sum shows that it is needed. DeepGEMM
@deepgemm answers FP8's short accumulator by promoting its sums, and we promote at longer intervals. Stream-K
@streamk gives every processor an even share of a product's inner iterations. We split only the last wave, in
parts that cover the same range of K at the same time, so that they still share their operands in L2.
Triton @triton, like Tile C++, leaves the threads to a compiler; its kernels can enter our contests.

*Arithmetic and scan.* Khattak and Mikaitis @models find the tensor cores' numerical features with test
vectors and refine software models until they match four generations bit for bit. Our model is tested against
their published vectors as well as our own. Dakkak and others @dakkak express reduction and scan as matrix
products, on a V100. We run their scan on newer hardware, beside a plain copy. Our long scans take one pass, following
the decoupled look-back of Merrill and Garland @lookback.

#render-between(90, 100)

#bibliography(bytes(sys.inputs.references), title: "References", style: "ieee")

#set page(columns: 1)
#counter(heading).update(0)
#set heading(numbering: "A")
#text(size: 13pt, weight: "bold")[Appendix]
#for section in content.sections {
  render(section, main: false)
  if section.name == "artifact" {
    figure(guide(), caption: [What `snakemake --cores 1 --config only=NAME` measures and makes.])
  }
}
