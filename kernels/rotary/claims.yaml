# What the paper claims of this family. docs/artifact.md has the format.

rotary_at_copy:
  says: The rotary embedding reaches 0.93 of a copy at two sizes.
  of:
    table: benchmarks
    where: { kernel: rotary/auto, problem: rotary_bf16, regime: cold }
    rows: 2
    column: of_limit
    take: min
  at_least: 0.93
  gpus: [h100_sxm, h200]

rotary_mutants:
  says: None of the family's 7 mutants passes our check.
  of: { table: mutants, where: { honest: "False" }, rows: 7, column: ours, take: sum }
  exactly: 0
  gpus: [h100_sxm, h200]
