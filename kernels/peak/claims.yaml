# What the paper claims of this family. docs/artifact.md has the format.

wgmma_at_limit:
  says: Dense FP16 wgmma reaches at least 99% of the architecture's operations per clock.
  quantity: the measured operations per clock over the architecture's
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
  quantity: the rate of mma.sync over that of wgmma
  of: { <<: *widest_wgmma, where: { kernel: peak/f16_f32_mma_m16n8k16 } }
  over: *widest_wgmma
  at_most: 0.70
  variation: 0.01
  gpus: *hopper

zeros_flatter:
  says: The same wgmma loop is at least 6% faster on zeros than on random operands.
  quantity: the rate on zeros over the rate on random operands
  of: { <<: *widest_wgmma, column: tops_on_zeros }
  over: { <<: *widest_wgmma, column: tops }
  at_least: 1.06
  variation: 0.03
  gpus: *hopper
