# What the paper claims of this family. docs/artifact.md has the format.

transpose_at_copy:
  says: Five transposes reach on average at least 0.91 of a plain copy's bandwidth.
  of:
    table: benchmarks
    where:
      kernel: transpose/auto
      problem: transpose_bf16
      regime: cold
      bytes: ["[5-9]????????", "??????????*"] # 500 MB or more, which leaves out the cases of models' sizes
    rows: 5
    column: of_limit
    take: geometric_mean
  at_least: 0.91
  gpus: [h100_sxm, h200]

transpose_validated:
  says: No transpose kernel of ours that this GPU supports fails a check, before or while it is timed.
  quantity: the number of probes that fail
  of: { table: probes, where: { role: ours }, take: failures }
  no_failure_in: { table: benchmarks, where: { role: ours } }
  exactly: 0
