# What the paper claims of this family. docs/artifact.md has the format.

fp32_large:
  says: On ten shapes with every side from 2,048, the FP32 GEMM is at least 2.12 times as fast as cuBLASLt in true FP32.
  of:
    table: benchmarks
    where: { kernel: fp32/auto, problem: gemm_f32, regime: cold, case: "m=[2-9]??? n=* k=????*" }
    rows: 10
    column: speedup
    take: min
  at_least: 2.12
  gpus: [h100_sxm]

fp32_no_cliff:
  says: On 21 shapes, from one row to a cube of 8,192, the FP32 GEMM has at least 0.95 of cuBLASLt's speed.
  of:
    table: benchmarks
    where: { kernel: fp32/auto, problem: gemm_f32, regime: cold }
    rows: 21
    column: speedup
    take: min
  at_least: 0.95
  gpus: [h100_sxm]

fp32_error:
  says: From K = 64 to 65,536, the FP32 GEMM's error is no more than that of cuBLASLt's first choice in true FP32.
  quantity: the greatest ratio of our error to cuBLASLt's
  of: { table: fp32_error, rows: 26, column: over_first_baseline, take: max }
  at_most: 1
  gpus: [h100_sxm, h200] # cuBLASLt splits K by the card's count of SMs, and that sets its error.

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
