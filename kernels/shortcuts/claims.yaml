# What the paper claims of this family. docs/artifact.md has the format.

no_false_win:
  says: Under the protocol, cuBLASLt's second entry is on average at most 2% faster than its first.
  quantity: the first entry's mean time over the second's
  of: &protocol
    { table: shortcuts, where: { shortcut: none }, rows: 5, column: baseline_seconds, take: geometric_mean }
  over: { <<: *protocol, column: again_seconds }
  at_most: 1.02
