# What the paper claims of this family. docs/artifact.md has the format.

broadcast_at_copy:
  says: Four broadcast additions each reach at least 0.93 of a plain copy's bandwidth.
  of:
    table: benchmarks
    where:
      kernel: broadcast/auto
      problem: broadcast_add_bf16
      regime: cold
      bytes: ["[5-9]????????", "??????????*"] # 500 MB or more, which leaves out the cases of models' sizes
    rows: 4
    column: of_limit
    take: min
  at_least: 0.93
  gpus: [h100_sxm, h200]

broadcast_validated:
  says: No broadcast kernel of ours that this GPU supports fails a check, before or while it is timed.
  quantity: the number of probes that fail
  of: { table: probes, where: { role: ours }, take: failures }
  no_failure_in: { table: benchmarks, where: { role: ours } }
  exactly: 0
