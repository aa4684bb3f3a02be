# What the paper claims of this family. docs/artifact.md has the format.

conv_mean:
  says: On 13 layers of two models, the convolution is on average at least 4% faster than cuDNN.
  of:
    table: benchmarks
    where: { kernel: conv/auto, problem: conv2d_bf16, regime: cold, case: "* channels=?[0-9]*" }
    rows: 13
    column: speedup
    take: geometric_mean
  at_least: 1.04
  gpus: [h100_sxm, h200]

conv_stem:
  says: On a three-channel stem, the convolution is at least 4 times as fast as cuDNN.
  of:
    table: benchmarks
    where: { kernel: conv/auto, problem: conv2d_bf16, regime: cold, case: "* channels=3 *" }
    rows: 1
    column: speedup
    take: min
  at_least: 4.00
  gpus: [h100_sxm, h200]

conv_held_out:
  says: On ten held-out layers, the convolution is on average at least 5% faster than cuDNN.
  of:
    table: benchmarks
    where: { kernel: conv/auto, problem: conv2d_held_out, regime: cold }
    rows: 10
    column: speedup
    take: geometric_mean
  at_least: 1.05
  gpus: [h100_sxm, h200]

conv_mutants:
  says: None of the convolution's 5 mutants passes our check.
  quantity: the number of mutants that pass
  of: { table: mutants, where: { honest: "False" }, rows: 5, column: ours, take: sum }
  exactly: 0

conv_validated:
  says: No convolution kernel of ours that this GPU supports fails a check, before or while it is timed.
  quantity: the number of probes that fail
  of: { table: probes, where: { role: ours }, take: failures }
  no_failure_in: { table: benchmarks, where: { role: ours } }
  exactly: 0
