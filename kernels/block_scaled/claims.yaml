# What the paper claims of this family. docs/artifact.md has the format.

block_scaled_mean:
  says: Over 12 model shapes, the block-scaled FP8 GEMM has on average at least 0.90 of the fastest library's speed.
  of:
    table: benchmarks
    where: { kernel: block_scaled/auto, problem: gemm_e4m3_block, regime: cold }
    rows: 12
    column: speedup
    take: geometric_mean
  at_least: 0.90
  gpus: [h100_sxm, h200]

block_scaled_mutants:
  says: None of the block-scaled GEMM's 4 mutants passes our check.
  quantity: the number of mutants that pass
  of: { table: mutants, where: { honest: "False" }, rows: 4, column: ours, take: sum }
  exactly: 0

block_scaled_validated:
  says: No block-scaled GEMM kernel of ours that this GPU supports fails a check, before or while it is timed.
  quantity: the number of probes that fail
  of: { table: probes, where: { role: ours }, take: failures }
  no_failure_in: { table: benchmarks, where: { role: ours } }
  exactly: 0
