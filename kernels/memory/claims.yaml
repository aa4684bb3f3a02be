# What the paper claims of this family. docs/artifact.md has the format.

copy_is_a_limit:
  says: The plain copy, our yardstick for bandwidth, reaches at least 0.99 of cudaMemcpyAsync's speed.
  of: { table: benchmarks, where: { kernel: memory/copy, regime: cold }, column: speedup }
  at_least: 0.99
  variation: 0.01
  gpus: [h100_sxm, h200] # A claim on speed: the copy is not tuned for other cards.

memory_validated:
  says: No copy, read or write kernel of ours that this GPU supports fails a check, before or while it is timed.
  quantity: the number of probes that fail
  of: { table: probes, where: { role: ours }, take: failures }
  no_failure_in: { table: benchmarks, where: { role: ours } }
  exactly: 0
