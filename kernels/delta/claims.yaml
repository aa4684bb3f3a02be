# What the paper claims of this family. docs/artifact.md has the format.

delta_mean:
  says: On five shapes of Qwen3-Next's layer, the gated delta rule is on average at least 3.15 times as fast as fla-core.
  of: &forward
    table: benchmarks
    where: { kernel: delta/auto, problem: gated_delta_bf16, regime: cold }
    rows: 5
    column: speedup
    take: geometric_mean
  at_least: 3.15
  gpus: [h100_sxm]

delta_worst:
  says: On each of five shapes of Qwen3-Next's layer, the gated delta rule is at least 2.75 times as fast as fla-core.
  of: { <<: *forward, take: min }
  at_least: 2.75
  gpus: [h100_sxm]

delta_held_out:
  says: On ten held-out shapes, the gated delta rule is on average at least 2.65 times as fast as fla-core.
  of:
    table: benchmarks
    where: { kernel: delta/auto, problem: gated_delta_held_out, regime: cold }
    rows: 10
    column: speedup
    take: geometric_mean
  at_least: 2.65
  gpus: [h100_sxm]

delta_error:
  says: The gated delta rule's error is on average at most 0.75 times fla-core's.
  of: { <<: *forward, column: error }
  over: { <<: *forward, column: baseline_error }
  at_most: 0.75
  gpus: [h100_sxm, h200]

delta_decode:
  says: Decoding one token at batch 64, the gated delta rule reaches at least 0.92 of a copy's bandwidth.
  of:
    table: benchmarks
    where: { kernel: delta/auto, problem: gated_delta_decode_bf16, regime: cold, case: "sequences=64 length=1 *" }
    rows: 1
    column: of_limit
  at_least: 0.92
  gpus: [h100_sxm, h200]

delta_mutants:
  says: None of the gated delta rule's 15 mutants passes our check.
  quantity: the number of mutants that pass
  of: { table: mutants, where: { honest: "False" }, rows: 15, column: ours, take: sum }
  exactly: 0

delta_validated:
  says: No kernel for the gated delta rule that this GPU supports fails a check, before or while it is timed.
  quantity: the number of probes that fail
  of: { table: probes, where: { role: ours }, take: failures }
  no_failure_in: { table: benchmarks, where: { role: ours } }
  exactly: 0
