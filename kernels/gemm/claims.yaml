# What the paper claims of this family. docs/artifact.md has the format.

gemm_f16_4096:
  says: At 4096³, cold, the FP16 GEMM is at least 2% faster than cuBLASLt.
  of: &gemm
    table: benchmarks
    where: &at_4096
      { kernel: gemm/auto, problem: gemm_f16_f32, regime: cold, case: m=4096 n=4096 k=4096 }
    column: speedup
  at_least: 1.02
  variation: 0.01
  gpus: &hopper [h100_sxm, h200]

gemm_f16_mean:
  says: Over ten shapes, cold, the FP16 GEMM is on average at least as fast as cuBLASLt.
  of: &ten_shapes
    { <<: *gemm, where: &any_shape { <<: *at_4096, case: "*" }, rows: 10, take: geometric_mean }
  at_least: 1.00
  variation: 0.01
  gpus: *hopper

gemm_f16_worst:
  says: On none of ten shapes, cold, is the FP16 GEMM under 0.96 of cuBLASLt's speed.
  of: { <<: *ten_shapes, take: min }
  at_least: 0.96
  variation: 0.01
  gpus: *hopper

gemm_f16_sustained:
  says: Sustained, at 4096³ and 8192³, the FP16 GEMM is at least as fast as cuBLASLt.
  of: { <<: *gemm, where: { <<: *any_shape, regime: sustained }, rows: 2, take: min }
  at_least: 1.00
  variation: 0.01
  gpus: *hopper

gemm_held_out:
  says: On twenty held-out shapes, the FP16 GEMM has on average at least 0.98 of cuBLASLt's speed.
  of:
    <<: *ten_shapes
    where: { <<: *any_shape, problem: gemm_held_out, case: "*[02468]" } # not the odd sides
    rows: 20
  at_least: 0.98
  variation: 0.01
  gpus: *hopper

gemm_bf16_mean:
  says: Over ten shapes, cold, the BF16 GEMM is on average at least as fast as cuBLASLt.
  of: { <<: *ten_shapes, where: { <<: *any_shape, problem: gemm_bf16 } }
  at_least: 1.00
  variation: 0.01
  gpus: *hopper

gemm_models_mean:
  says: Over 64 layers of language models, the BF16 GEMM is on average at least as fast as cuBLASLt.
  of: &layers { <<: *ten_shapes, where: &in_models { <<: *any_shape, problem: gemm_models }, rows: 64 }
  at_least: 1.00
  gpus: *hopper

gemm_models_worst:
  says: On none of 64 layers of language models is the BF16 GEMM under 0.85 of cuBLASLt's speed.
  of: { <<: *layers, take: min }
  at_least: 0.85
  gpus: *hopper

gemm_one_token:
  says: On eight layers with one token, the BF16 GEMM is on average at least 3% faster than cuBLASLt.
  of: { <<: *layers, where: { <<: *in_models, case: m=1 * }, rows: 8 }
  at_least: 1.03
  gpus: *hopper

gemm_swiglu:
  says: With SwiGLU fused, the BF16 GEMM is on average at least 3% faster than cuBLASLt and a pass after it.
  of: { <<: *ten_shapes, where: { <<: *any_shape, problem: gemm_bf16_swiglu }, rows: 5 }
  at_least: 1.03
  gpus: *hopper

gemm_e4m3_mean:
  says: With fast accumulation on both sides, the FP8 GEMM is on average at least as fast as cuBLASLt.
  of: { <<: *ten_shapes, where: { <<: *any_shape, problem: gemm_e4m3_fast } }
  at_least: 1.00
  variation: 0.01
  gpus: *hopper

tile_cpp:
  says: At 4096³, the best Tile C++ GEMM reaches at least 0.8 of cuBLASLt's speed.
  of: { <<: *gemm, where: { <<: *at_4096, kernel: gemm/tile_* }, rows: 14, take: max }
  at_least: 0.80
  variation: 0.02
  gpus: *hopper

gemm_mutants:
  says: None of the GEMM's mutants, of which there are at least 19, passes our check.
  quantity: the number of mutants that pass
  of: { table: mutants, where: { honest: "False" }, rows: 19, column: ours, take: sum }
  exactly: 0

gemm_e4m3_error:
  says: Up to K = 65536, the fast FP8 GEMM's error is no worse than that of cuBLASLt's fast accumulation.
  quantity: the greatest ratio of our error to cuBLASLt's least
  of: { table: fp8_error, rows: 40, column: over_baseline, take: max }
  at_most: 1.001
  gpus: *hopper # cuBLASLt splits K by the card's count of SMs, and that sets its error.

gemm_validated:
  says: No GEMM kernel of ours that this GPU supports fails a check, before or while it is timed.
  quantity: the number of probes that fail
  of: { table: probes, where: { role: ours }, take: failures }
  no_failure_in: { table: benchmarks, where: { role: ours } }
  exactly: 0
