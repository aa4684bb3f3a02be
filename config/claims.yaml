# What the paper claims, for `snakemake --cores 1 verify`. docs/artifact.md explains the verdicts.
#
#   says       the claim, in words
#   of         rows of a table under results/tables: those of `family` whose columns match the globs
#              in `where`. There must be `rows` of them. `take` makes one number of their `column`.
#   over       a second such number to divide by
#   at_least, at_most or exactly
#              the threshold
#   variation  how far separate runs differ; a miss by no more than this is inconclusive. It is the
#              range that scripts/claim_spread.py found over H100 runs on separate occasions,
#              rounded up to the next 0.01.
#   gpus       those that the claim is made for

wgmma_at_limit:
  says: Dense FP16 wgmma reaches at least 99% of the architecture's operations per clock.
  family: peak
  of: &widest_wgmma
    table: instructions
    where: { kernel: peak/f16_f32_wgmma_m64n256k16_shared }
    column: ops_per_clock_per_sm
  over: { <<: *widest_wgmma, column: limit }
  at_least: 0.99
  variation: 0.01
  gpus: &hopper [h100_sxm, h200]

mma_below_wgmma:
  says: FP16 mma.sync reaches at most 70% of wgmma's operations per clock.
  family: peak
  of: { <<: *widest_wgmma, where: { kernel: peak/f16_f32_mma_m16n8k16 } }
  over: *widest_wgmma
  at_most: 0.70
  variation: 0.01
  gpus: *hopper

zeros_flatter:
  says: The same wgmma loop is at least 4% faster on zeros than on random operands.
  family: peak
  of: { <<: *widest_wgmma, column: tops_on_zeros }
  over: { <<: *widest_wgmma, column: tops }
  at_least: 1.04
  variation: 0.04
  gpus: *hopper

copy_is_a_limit:
  says: The plain copy, our yardstick for bandwidth, reaches at least 0.99 of cudaMemcpyAsync.
  family: memory
  of: { table: benchmarks, where: { kernel: memory/copy, regime: cold }, column: speedup }
  at_least: 0.99
  variation: 0.01
  gpus: *hopper

layouts_match:
  says: All 24 probed register and shared-memory layouts are as the PTX ISA predicts.
  family: fragments
  of: { table: experiments, rows: 24, take: count }
  exactly: 24
  variation: 0
  gpus: *hopper

model_is_exact:
  says: The CPU model of the adders differs from the hardware in no result, over 12 instructions.
  family: numerics
  of: { table: model_check, rows: 84, column: mismatches, take: sum }
  exactly: 0
  variation: 0
  gpus: *hopper

fp8_keeps_13_bits:
  says: E4M3 wgmma keeps 13 fraction bits of its FP32 sum.
  family: numerics
  of: { table: adders, where: { dtype: e4m3, instruction: wgmma }, column: result_bits }
  exactly: 13
  variation: 0
  gpus: *hopper

gemm_f16_4096:
  says: At 4096³, cold, the FP16 product is at least 2% faster than cuBLASLt.
  family: gemm
  of: &gemm
    table: benchmarks
    where: &at_4096
      { kernel: gemm/auto, problem: gemm_f16_f32, regime: cold, case: m=4096 n=4096 k=4096 }
    column: speedup
  at_least: 1.02
  variation: 0.01
  gpus: *hopper

gemm_f16_mean:
  says: Over ten shapes, cold, the FP16 product's geometric mean is at least cuBLASLt's speed.
  family: gemm
  of: &ten_shapes
    { <<: *gemm, where: &any_shape { <<: *at_4096, case: "*" }, rows: 10, take: geometric_mean }
  at_least: 1.00
  variation: 0.01
  gpus: *hopper

gemm_f16_worst:
  says: On none of those shapes is it under 0.96 of cuBLASLt.
  family: gemm
  of: { <<: *ten_shapes, take: min }
  at_least: 0.96
  variation: 0.02
  gpus: [h100_sxm]

gemm_f16_sustained:
  says: Sustained, at 4096³ and 8192³, it is at least as fast as cuBLASLt.
  family: gemm
  of: { <<: *gemm, where: { <<: *any_shape, regime: sustained }, rows: 2, take: min }
  at_least: 1.00
  variation: 0.02
  gpus: *hopper

gemm_held_out:
  says: On twenty shapes that it was not tuned on, the mean is at least 0.95 of cuBLASLt.
  family: gemm
  of:
    <<: *ten_shapes
    where: { <<: *any_shape, problem: gemm_held_out, case: "*[02468]" } # not the odd sides
    rows: 20
  at_least: 0.95
  variation: 0.01
  gpus: [h100_sxm]

gemm_bf16_mean:
  says: The BF16 product's geometric mean is at least cuBLASLt's speed.
  family: gemm
  of: { <<: *ten_shapes, where: { <<: *any_shape, problem: gemm_bf16 } }
  at_least: 1.00
  variation: 0.01
  gpus: [h100_sxm]

gemm_e4m3_mean:
  says: The FP8 product's geometric mean is at least cuBLASLt's speed.
  family: gemm
  of: { <<: *ten_shapes, where: { <<: *any_shape, problem: gemm_e4m3 } }
  at_least: 1.00
  variation: 0.01
  gpus: *hopper

tile_cpp:
  says: The best Tile C++ kernel reaches at least 0.8 of cuBLASLt at 4096³.
  family: gemm
  of: { <<: *gemm, where: { <<: *at_4096, kernel: gemm/tile_* }, rows: 14, take: max }
  at_least: 0.80
  variation: 0.04
  gpus: *hopper

scan_at_copy:
  says: At lengths from 16 to 4096, the FP16 scan moves at least 0.96 of a copy's bandwidth.
  family: scan
  of:
    table: benchmarks
    where: &scan
      kernel: scan/auto
      problem: scan_f16
      regime: cold
      bytes: "2147??????" # 1 GiB in and 1 GiB out
      case: ["*=16", "*=64", "*=256", "*=1000", "*=1024", "*=4096"]
    rows: 6
    column: of_limit
    take: min
  at_least: 0.96
  variation: 0.01
  gpus: *hopper

scan_beats_cub:
  says: On 1 GiB it is at least 1.2 times as fast as CUB and CuPy, at every length.
  family: scan
  of: { table: benchmarks, where: { <<: *scan, case: "*" }, rows: 9, column: speedup, take: min }
  at_least: 1.2
  variation: 0.01
  gpus: *hopper

tensor_cores_no_help:
  says: At length 256, no tensor-core scan is more than 3% faster than warp shuffles.
  family: scan
  of: { table: benchmarks, where: &at_256 { <<: *scan, case: "*=256" }, column: seconds }
  over:
    table: benchmarks
    where: { <<: *at_256, kernel: [scan/mma_*, scan/wmma_*] }
    rows: 19
    column: seconds
    take: min
  at_most: 1.03
  variation: 0.01
  gpus: *hopper

elementwise_right:
  says: All 156 generated pairs of operation and type are right, special values included.
  family: elementwise
  of:
    table: probes
    where: { kernel: elementwise/auto, case: n=5003 offset=1 }
    rows: 156
    take: count
  exactly: 156
  variation: 0
  gpus: *hopper

elementwise_at_copy:
  says: On 1 GiB arrays, FP16 kernels with two inputs move at least a copy's bandwidth.
  family: elementwise
  of:
    table: benchmarks
    where: { kernel: elementwise/auto, problem: [fuzzy_xor_f16, scale_add_f16], case: n=536870912 }
    rows: 2
    column: of_limit
    take: min
  at_least: 1.00
  variation: 0.01
  gpus: *hopper
