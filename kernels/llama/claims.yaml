# What the paper claims of this family. docs/artifact.md has the format.

llama_prefill_short:
  says: The converted Llama's prefill of 1,100 tokens is at least 1.25 times as fast as the stock model's.
  quantity: the stock model's time over ours
  of: &stock
    table: benchmarks
    where: { kernel: llama/stock, case: "*tokens=1100" }
    column: seconds
  over: { <<: *stock, where: { kernel: llama/converted, case: "*tokens=1100" } }
  at_least: 1.25
  gpus: &hopper [h100_sxm, h200]

llama_prefill_long:
  says: The converted Llama's prefill of 4,096 tokens is at least 1.25 times as fast as the stock model's.
  quantity: the stock model's time over ours
  of: { <<: *stock, where: { kernel: llama/stock, case: "*tokens=4096" } }
  over: { <<: *stock, where: { kernel: llama/converted, case: "*tokens=4096" } }
  at_least: 1.25
  gpus: *hopper

llama_prefill_compiled:
  says: At both lengths, the converted Llama's prefill is at least 1.05 times as fast as the compiled model's.
  of:
    table: benchmarks
    where: { kernel: llama/converted, problem: llama_prefill_bf16 }
    rows: 2
    column: speedup
    take: min
  at_least: 1.05
  gpus: *hopper

llama_decode_one:
  says: In CUDA graphs, the converted Llama decodes one sequence at least 1.10 times as fast as the stock model.
  quantity: the stock model's time over ours
  of: { <<: *stock, where: { kernel: llama/stock, case: batch=1 context=* } }
  over: { <<: *stock, where: { kernel: llama/converted, case: batch=1 context=* } }
  at_least: 1.10
  gpus: *hopper

llama_decode_batch:
  says: In CUDA graphs, the converted Llama decodes 32 sequences at least 1.10 times as fast as the stock model.
  quantity: the stock model's time over ours
  of: { <<: *stock, where: { kernel: llama/stock, case: batch=32 * } }
  over: { <<: *stock, where: { kernel: llama/converted, case: batch=32 * } }
  at_least: 1.10
  gpus: *hopper

llama_logits:
  says: Over four steps, the converted Llama's logits are no further from FP32's than the stock model's are.
  quantity: our mean error over the stock model's
  of: &errors
    table: benchmarks
    where: { kernel: llama/converted }
    rows: 4
    column: error
    take: geometric_mean
  over: { <<: *errors, where: { kernel: llama/stock } }
  at_most: 1

llama_validated:
  says: No step of the converted Llama that this GPU supports fails a check, before or while it is timed.
  quantity: the number of probes that fail
  of: { table: probes, where: { role: ours }, take: failures }
  no_failure_in: { table: benchmarks, where: { role: ours } }
  exactly: 0
