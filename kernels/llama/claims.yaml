# What the paper claims of this family. docs/artifact.md has the format.

llama_prefill_short:
  says: A prefill of 1,100 tokens is at least 1.25 times as fast as the stock model's.
  of: &stock
    table: benchmarks
    where: { kernel: llama/stock, case: "*tokens=1100" }
    column: seconds
  over: { <<: *stock, where: { kernel: llama/converted, case: "*tokens=1100" } }
  at_least: 1.25
  gpus: &hopper [h100_sxm, h200]

llama_prefill_long:
  says: So is one of 4,096 tokens.
  of: { <<: *stock, where: { kernel: llama/stock, case: "*tokens=4096" } }
  over: { <<: *stock, where: { kernel: llama/converted, case: "*tokens=4096" } }
  at_least: 1.25
  gpus: *hopper

llama_prefill_compiled:
  says: Both are at least 1.05 times as fast as the compiled model's.
  of:
    table: benchmarks
    where: { kernel: llama/converted, problem: llama_prefill_bf16 }
    rows: 2
    column: speedup
    take: min
  at_least: 1.05
  gpus: *hopper

llama_decode_one:
  says: Decoding one sequence is at least 1.10 times as fast as the stock model's, in CUDA graphs.
  of: { <<: *stock, where: { kernel: llama/stock, case: batch=1 context=* } }
  over: { <<: *stock, where: { kernel: llama/converted, case: batch=1 context=* } }
  at_least: 1.10
  gpus: *hopper

llama_decode_batch:
  says: So is decoding 32.
  of: { <<: *stock, where: { kernel: llama/stock, case: batch=32 * } }
  over: { <<: *stock, where: { kernel: llama/converted, case: batch=32 * } }
  at_least: 1.10
  gpus: *hopper

llama_logits:
  says: Over the four steps, the logits are no further from FP32's than the stock model's are.
  of: &errors
    table: benchmarks
    where: { kernel: llama/converted }
    rows: 4
    column: error
    take: geometric_mean
  over: { <<: *errors, where: { kernel: llama/stock } }
  at_most: 1
  gpus: *hopper
