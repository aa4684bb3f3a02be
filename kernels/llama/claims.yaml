# What the paper claims of this family. docs/artifact.md has the format.

llama_generate:
  says: On two models at two batch sizes, generate is always at least 1.85 times as fast as with Transformers' static cache.
  of:
    table: whole_models
    where: { call: generate, contestant: ours }
    rows: 4
    column: speedup
    take: min
  at_least: 1.85
  gpus: &h100 [h100_sxm]

llama_decoding:
  says: A decoding step of Llama 3 8B's shape reaches at least 0.89 of the speed of a plain read.
  of: { table: whole_models, where: { call: decoding, model: Llama 3 8B }, column: of_read }
  at_least: 0.89
  gpus: *h100

llama_inference:
  says: In inference on six models, our compile backend is on average at least 1.11 times as fast as Inductor.
  of:
    table: whole_models
    where: { call: inference, contestant: ours }
    rows: 6
    column: speedup
    take: geometric_mean
  at_least: 1.11
  gpus: *h100

llama_never_slower:
  says: On no model, in inference or in training, has our compile backend less than 0.99 of Inductor's speed.
  of:
    table: whole_models
    where: { rival: Inductor }
    rows: 8
    column: speedup
    take: min
  at_least: 0.99
  gpus: *h100

llama_training_memory:
  says: A training step of Llama 3.2 1B's shape on 8,192 tokens takes at most 18.2 GB.
  of:
    table: whole_models
    where: { call: training, model: Llama*, contestant: ours }
    column: peak_bytes
  at_most: 18200000000
  gpus: *h100

llama_validated:
  says: On our kernels, every whole model is within 1.5 times the stock model's error, and the training loss follows stock's.
  quantity: the number of experiments that fail
  of: { table: experiments, rows: 5, take: failures }
  exactly: 0
