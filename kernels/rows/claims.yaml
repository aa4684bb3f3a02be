# What the paper claims of this family. docs/artifact.md has the format.

rows_forward:
  says: Forward softmax and the two norms reach 0.93 of a copy at six lengths.
  of: &forward
    table: benchmarks
    where: &ours { kernel: rows/auto, problem: [softmax_bf16, rmsnorm_bf16, layernorm_bf16], regime: cold }
    rows: 18
    column: of_limit
    take: min
  at_least: 0.93
  gpus: [h100_sxm] # The H200's copy is faster than our norms on the longest rows.

rows_forward_mean:
  says: Over those cases their geometric mean is at least 0.93 of a copy.
  of: { <<: *forward, take: geometric_mean }
  at_least: 0.93
  gpus: &hopper [h100_sxm, h200]

rows_backward:
  says: Their backward passes reach 0.85 of a copy at the same lengths.
  of:
    <<: *forward
    where: { <<: *ours, problem: [softmax_backward_bf16, rmsnorm_backward_bf16, layernorm_backward_bf16] }
  at_least: 0.85
  gpus: [h100_sxm]

rows_mutants:
  says: None of the family's 9 mutants passes our check.
  of: { table: mutants, where: { honest: "False" }, rows: 9, column: ours, take: sum }
  exactly: 0
  gpus: *hopper
