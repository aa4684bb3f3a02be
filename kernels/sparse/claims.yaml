# What the paper claims of this family. docs/artifact.md has the format.

sparse_mean:
  says: Over ten cases, in FP16 and in FP8 with fast accumulation, the 2:4 sparse GEMM is on average at least 2% faster than cuSPARSELt.
  of:
    table: benchmarks
    where: { kernel: sparse/auto, problem: [gemm_sparse_f16, gemm_sparse_e4m3_fast], regime: cold }
    rows: 10
    column: speedup
    take: geometric_mean
  at_least: 1.02
  gpus: [h100_sxm, h200]

sparse_mutants:
  says: None of the sparse GEMM's 4 mutants passes our check.
  quantity: the number of mutants that pass
  of: { table: mutants, where: { honest: "False" }, rows: 4, column: ours, take: sum }
  exactly: 0

sparse_validated:
  says: No sparse GEMM kernel of ours that this GPU supports fails a check, before or while it is timed.
  quantity: the number of probes that fail
  of: { table: probes, where: { role: ours }, take: failures }
  no_failure_in: { table: benchmarks, where: { role: ours } }
  exactly: 0
