# What the paper claims of this family. docs/artifact.md has the format.

grouped_mean:
  says: Over eight cases, the grouped BF16 GEMM is on average at least 3% faster than the fastest library.
  of:
    table: benchmarks
    where: { kernel: grouped/auto, problem: gemm_grouped_bf16, regime: cold }
    rows: 8
    column: speedup
    take: geometric_mean
  at_least: 1.03
  gpus: [h100_sxm, h200]

moe_worst:
  says: On two models' shapes, a whole layer of experts is at least 1.1 times as fast as PyTorch's.
  of:
    table: benchmarks
    where: { kernel: grouped/auto, problem: moe_*, regime: cold }
    rows: 4
    column: speedup
    take: min
  at_least: 1.10
  gpus: [h100_sxm, h200]

grouped_mutants:
  says: None of the grouped GEMM's 7 mutants passes our check.
  quantity: the number of mutants that pass
  of: { table: mutants, where: { honest: "False" }, rows: 7, column: ours, take: sum }
  exactly: 0

grouped_validated:
  says: No grouped GEMM kernel of ours that this GPU supports fails a check, before or while it is timed.
  quantity: the number of probes that fail
  of: { table: probes, where: { role: ours }, take: failures }
  no_failure_in: { table: benchmarks, where: { role: ours } }
  exactly: 0
