# What the paper claims of this family. docs/artifact.md has the format.

reduce_at_read:
  says: Sums and maxima along either axis reach at least 0.93 of a plain read's bandwidth.
  of: &reductions
    table: benchmarks
    where: &ours
      kernel: reduce/auto
      problem: reduce_*
      regime: cold
      bytes: ["[5-9]????????", "??????????*"] # 500 MB or more, which leaves out the cases of models' sizes
    rows: 12
    column: of_limit
    take: min
  at_least: 0.93
  gpus: [h100_sxm] # The H200's read is faster than ours of short rows.

reduce_mean:
  says: Over 12 cases, sums and maxima have on average at least 0.92 of a plain read's bandwidth.
  of: { <<: *reductions, take: geometric_mean }
  at_least: 0.92
  gpus: &hopper [h100_sxm, h200]

batch_norm_training:
  says: Training batch norm is at least 1.12 times as fast as the fastest library that ran.
  of: { <<: *reductions, where: { <<: *ours, problem: batch_norm_training_* }, rows: 4, column: speedup }
  at_least: 1.12
  gpus: *hopper

batch_norm_inference:
  says: Inference batch norm reaches at least 0.93 of a plain copy's bandwidth.
  of: { <<: *reductions, where: { <<: *ours, problem: batch_norm_inference_* }, rows: 4 }
  at_least: 0.93
  gpus: [h100_sxm]

reduce_validated:
  says: No reduction kernel of ours that this GPU supports fails a check, before or while it is timed.
  quantity: the number of probes that fail
  of: { table: probes, where: { role: ours }, take: failures }
  no_failure_in: { table: benchmarks, where: { role: ours } }
  exactly: 0
