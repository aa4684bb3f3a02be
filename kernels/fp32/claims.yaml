# What the paper claims of this family. docs/artifact.md has the format.

fp32_mutants:
  says: None of the FP32 GEMM's 6 mutants passes our check.
  quantity: the number of mutants that pass
  of: { table: mutants, where: { honest: "False" }, rows: 6, column: ours, take: sum }
  exactly: 0

fp32_validated:
  says: No FP32 GEMM of ours that this GPU supports fails a check, before or while it is timed.
  quantity: the number of probes that fail
  of: { table: probes, where: { role: ours }, take: failures }
  no_failure_in: { table: benchmarks, where: { role: ours } }
  exactly: 0
