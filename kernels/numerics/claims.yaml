# What the paper claims of this family. docs/artifact.md has the format.

model_is_exact:
  says: The CPU model of the adders differs from the hardware in no result, over 12 instructions.
  quantity: the number of results that differ
  of: { table: model_check, rows: 84, column: mismatches, take: sum }
  exactly: 0
  variation: 0

fp8_keeps_13_bits:
  says: E4M3 wgmma keeps 13 fraction bits of its FP32 sum.
  quantity: the number of fraction bits kept
  of: { table: adders, where: { dtype: e4m3, instruction: wgmma }, column: result_bits }
  exactly: 13
  variation: 0

# Ampere has four of them, each tried on seven distributions. Turing and the RTX 50 series have no model.
supported_model_is_exact:
  says: For every instruction of this GPU that it covers, the CPU model of the adders differs from the hardware in no result.
  quantity: the number of results that differ
  of: { table: model_check, rows: 28, column: mismatches, take: sum }
  exactly: 0
