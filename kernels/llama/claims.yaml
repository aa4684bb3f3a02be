# What the paper claims of this family. docs/artifact.md has the format.

llama_validated:
  says: On our kernels, every whole model is within 1.5 times the stock model's error, and the training loss follows stock's.
  quantity: the number of experiments that fail
  of: { table: experiments, take: failures }
  exactly: 0
