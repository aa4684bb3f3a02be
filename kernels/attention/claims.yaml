# What the paper claims of this family. docs/artifact.md has the format.

attention_forward_mean:
  says: Over 18 cases, cold, forward attention is on average at least 4% faster than the fastest library.
  of: &sweep
    table: benchmarks
    where: &cold
      kernel: attention/auto
      problem: [attention_fwd_bf16, attention_fwd_bf16_causal]
      regime: cold
    rows: 18
    column: speedup
    take: geometric_mean
  at_least: 1.04
  gpus: &hopper [h100_sxm, h200]

attention_forward_worst:
  says: In none of 18 cases, cold, is forward attention under 0.97 of the fastest library's speed.
  of: { <<: *sweep, take: min }
  at_least: 0.97
  gpus: *hopper

attention_held_out:
  says: On twelve held-out shapes, forward attention is on average at least as fast as the fastest library.
  of: { <<: *sweep, where: { <<: *cold, problem: attention_held_out* }, rows: 12 }
  at_least: 1
  gpus: *hopper

attention_decode_mean:
  says: Over nine cases, attention's decoding is on average at least 4% faster than the fastest library.
  of: { <<: *sweep, where: { <<: *cold, problem: attention_decode_bf16 }, rows: 9 }
  at_least: 1.04
  gpus: *hopper

attention_backward_mean:
  says: Over 12 cases, attention's backward pass is on average at least 4% faster than the fastest library.
  of: &backward
    { <<: *sweep, where: { <<: *cold, problem: [attention_bwd_bf16, attention_bwd_bf16_causal] }, rows: 12 }
  at_least: 1.04
  gpus: *hopper

attention_backward_worst:
  says: In none of 12 cases is attention's backward pass under 0.98 of the fastest library's speed.
  of: { <<: *backward, take: min }
  at_least: 0.98
  gpus: *hopper

attention_models_forward:
  says: On 31 shapes of public models, forward attention is on average at least 10% faster than the fastest library.
  of: { <<: *sweep, where: { <<: *cold, problem: attention_fwd_bf16_models* }, rows: 31 }
  at_least: 1.10
  gpus: *hopper

attention_models_backward:
  says: On 31 shapes of public models, attention's backward pass is on average at least 19% faster than the fastest library.
  of: &models_backward { <<: *sweep, where: { <<: *cold, problem: attention_bwd_bf16_models* }, rows: 31 }
  at_least: 1.19
  gpus: *hopper

attention_models_backward_worst:
  says: On none of 31 shapes of public models is attention's backward pass under 0.99 of the fastest library's speed.
  of: { <<: *models_backward, take: min }
  at_least: 0.99
  # On an H100, cuDNN is faster on three of them.
  gpus: [h200]

attention_padded:
  says: On five padded batches, attention's two passes are on average at least 13% faster than the fastest library.
  of: { <<: *sweep, where: { <<: *cold, problem: "attention_?wd_bf16_padded*" }, rows: 10 }
  at_least: 1.13
  gpus: *hopper

attention_packed:
  says: On six batches of packed sequences, attention's two passes are on average at least 22% faster than the fastest library.
  of: { <<: *sweep, where: { <<: *cold, problem: "attention_?wd_bf16_packed*" }, rows: 12 }
  at_least: 1.22
  gpus: *hopper

attention_windowed:
  says: On five shapes with a sliding window, attention's two passes are on average at least 15% faster than cuDNN's.
  quantity: the geometric mean of our speed over cuDNN's
  # The rival is named, since the build of FlashAttention-3 that can be installed has no windows.
  of: &windowed
    <<: *sweep
    where: { <<: *cold, kernel: attention/cudnn, problem: "attention_?wd_bf16_window" }
    rows: 10
    column: seconds
  over: { <<: *windowed, where: { <<: *cold, problem: "attention_?wd_bf16_window" } }
  at_least: 1.15
  gpus: *hopper

attention_capped:
  says: On five shapes with a soft cap, forward attention is on average at least 5% faster than the fastest library.
  of: { <<: *sweep, where: { <<: *cold, problem: attention_fwd_bf16_capped }, rows: 5 }
  at_least: 1.05
  gpus: *hopper

attention_capped_backward:
  says: On five shapes with a soft cap, attention's backward pass is on average at least 1.64 times as fast as FlexAttention's.
  quantity: the geometric mean of our speed over FlexAttention's
  # The other rivals take no cap in this pass.
  of: &capped
    <<: *sweep
    where: { <<: *cold, kernel: attention/flex, problem: attention_bwd_bf16_capped }
    rows: 5
    column: seconds
  over: { <<: *capped, where: { <<: *cold, problem: attention_bwd_bf16_capped } }
  at_least: 1.64
  gpus: &h100 [h100_sxm]

attention_masked:
  says: On five shapes with a boolean mask, forward attention is on average at least 1.37 times as fast as the fastest library.
  of: { <<: *sweep, where: { <<: *cold, problem: attention_fwd_bf16_masked }, rows: 5 }
  at_least: 1.37
  gpus: *hopper

attention_masked_backward:
  says: On five shapes with a boolean mask, attention's backward pass is on average at least 1.43 times as fast as the fastest library.
  of: { <<: *sweep, where: { <<: *cold, problem: attention_bwd_bf16_masked }, rows: 5 }
  at_least: 1.43
  gpus: *h100

attention_mutants:
  says: None of attention's mutants, of which there are at least 18, passes our check.
  quantity: the number of mutants that pass
  of: { table: mutants, where: { honest: "False" }, rows: 18, column: ours, take: sum }
  exactly: 0

attention_validated:
  says: No attention kernel of ours that this GPU supports fails a check, before or while it is timed.
  quantity: the number of probes that fail
  of: { table: probes, where: { role: ours }, take: failures }
  no_failure_in: { table: benchmarks, where: { role: ours } }
  exactly: 0
