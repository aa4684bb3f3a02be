# What the paper claims of this family. docs/artifact.md has the format.

elementwise_right:
  says: All 156 generated pairs of elementwise operation and type are right, special values included.
  quantity: the number of pairs that are right
  of:
    table: probes
    where: { kernel: elementwise/auto, case: n=5003 offset=1 }
    rows: 156
    take: count
  exactly: 156
  variation: 0

elementwise_at_copy:
  says: On 1 GiB arrays, FP16 elementwise kernels with two inputs have at least a plain copy's bandwidth.
  of:
    table: benchmarks
    where: { kernel: elementwise/auto, problem: [fuzzy_xor_f16, scale_add_f16], case: n=536870912 }
    rows: 2
    column: of_limit
    take: min
  at_least: 1.00
  variation: 0.01
  gpus: [h100_sxm, h200]

elementwise_mutants:
  says: None of the 8 elementwise mutants passes our check.
  quantity: the number of mutants that pass
  of: { table: mutants, where: { honest: "False" }, rows: 8, column: ours, take: sum }
  exactly: 0

elementwise_validated:
  says: No elementwise kernel of ours that this GPU supports fails a check, before or while it is timed.
  quantity: the number of probes that fail
  of: { table: probes, where: { role: ours }, take: failures }
  no_failure_in: { table: benchmarks, where: { role: ours } }
  exactly: 0
