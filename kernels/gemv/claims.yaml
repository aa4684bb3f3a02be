# What the paper claims of this family. docs/artifact.md has the format.

gemv_mutants:
  says: None of the 9 mutants of decoding's linear layer passes our check.
  quantity: the number of mutants that pass
  of: { table: mutants, where: { honest: "False" }, rows: 9, column: ours, take: sum }
  exactly: 0

gemv_validated:
  says: No linear layer for decoding that this GPU supports fails a check, before or while it is timed.
  quantity: the number of probes that fail
  of: { table: probes, where: { role: ours }, take: failures }
  no_failure_in: { table: benchmarks, where: { role: ours } }
  exactly: 0
