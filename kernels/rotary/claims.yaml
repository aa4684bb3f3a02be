# What the paper claims of this family. docs/artifact.md has the format.

rotary_at_copy:
  says: At two sizes, the rotary embedding reaches at least 0.95 of a plain copy's bandwidth.
  of:
    table: benchmarks
    where:
      kernel: rotary/auto
      problem: rotary_bf16
      regime: cold
      case: ["* tokens=4096 *", "* tokens=16384 *"]
    rows: 2
    column: of_limit
    take: min
  at_least: 0.95
  gpus: [h100_sxm, h200]

rotary_mutants:
  says: None of the rotary embedding's mutants, of which there are at least 7, passes our check.
  quantity: the number of mutants that pass
  of: { table: mutants, where: { honest: "False" }, rows: 7, column: ours, take: sum }
  exactly: 0

rotary_validated:
  says: No rotary embedding kernel of ours that this GPU supports fails a check, before or while it is timed.
  quantity: the number of probes that fail
  of: { table: probes, where: { role: ours }, take: failures }
  no_failure_in: { table: benchmarks, where: { role: ours } }
  exactly: 0
