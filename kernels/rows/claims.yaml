# What the paper claims of this family. docs/artifact.md has the format.

rows_forward:
  says: At six lengths, forward softmax, RMSNorm and LayerNorm reach at least 0.93 of a plain copy's bandwidth.
  of: &forward
    table: benchmarks
    where: &ours
      kernel: rows/auto
      problem: [softmax_bf16, rmsnorm_bf16, layernorm_bf16]
      regime: cold
      bytes: ["[5-9]????????", "??????????*"] # 500 MB or more, which leaves out the cases of models' sizes
    rows: 18
    column: of_limit
    take: min
  at_least: 0.93
  gpus: [h100_sxm] # The H200's copy is faster than our norms on the longest rows.

rows_forward_mean:
  says: Over 18 cases, forward softmax, RMSNorm and LayerNorm have on average at least 0.93 of a plain copy's bandwidth.
  of: { <<: *forward, take: geometric_mean }
  at_least: 0.93
  gpus: &hopper [h100_sxm, h200]

rows_backward:
  says: At six lengths, the backward passes of softmax, RMSNorm and LayerNorm reach at least 0.87 of a plain copy's bandwidth.
  of:
    <<: *forward
    where: { <<: *ours, problem: [softmax_backward_bf16, rmsnorm_backward_bf16, layernorm_backward_bf16] }
  at_least: 0.87
  gpus: [h100_sxm]

rows_mutants:
  says: None of the 9 mutants of softmax and the norms passes our check.
  quantity: the number of mutants that pass
  of: { table: mutants, where: { honest: "False" }, rows: 9, column: ours, take: sum }
  exactly: 0

rows_validated:
  says: No softmax or norm kernel of ours that this GPU supports fails a check, before or while it is timed.
  quantity: the number of probes that fail
  of: { table: probes, where: { role: ours }, take: failures }
  no_failure_in: { table: benchmarks, where: { role: ours } }
  exactly: 0
