# What the paper claims of this family. docs/artifact.md has the format.

reduce_at_read:
  says: Sums and maxima along either axis reach 0.93 of a plain read.
  of: &reductions
    table: benchmarks
    where: &ours { kernel: reduce/auto, problem: reduce_*, regime: cold }
    rows: 12
    column: of_limit
    take: min
  at_least: 0.93
  gpus: [h100_sxm] # The H200's read is faster than ours of short rows.

reduce_mean:
  says: Over those cases their geometric mean is at least 0.92 of a plain read.
  of: { <<: *reductions, take: geometric_mean }
  at_least: 0.92
  gpus: &hopper [h100_sxm, h200]

batch_norm_training:
  says: Training batch norm is at least 1.1 times as fast as the fastest library that ran.
  of: { <<: *reductions, where: { <<: *ours, problem: batch_norm_training_* }, rows: 4, column: speedup }
  at_least: 1.10
  gpus: *hopper

batch_norm_inference:
  says: Inference batch norm reaches 0.93 of a copy.
  of: { <<: *reductions, where: { <<: *ours, problem: batch_norm_inference_* }, rows: 4 }
  at_least: 0.93
  gpus: [h100_sxm]
