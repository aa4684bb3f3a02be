# What the paper claims of this family. docs/artifact.md has the format.

layouts_match:
  says: All 23 register and shared-memory layouts that the PTX ISA predicts are as it says.
  quantity: the number of layouts that match
  of: &predicted
    table: experiments
    where: { kernel: ["fragments/[!w]*", fragments/wgmma_*] } # WMMA's layout is undocumented
    rows: 23
    take: count
  exactly: 23
  variation: 0

# Turing has seven of them, and Ampere eleven.
supported_layouts_match:
  says: Every register and shared-memory layout that this GPU has is as the PTX ISA says.
  quantity: the number of layouts that do not match
  of: { <<: *predicted, rows: 7, take: failures }
  exactly: 0
