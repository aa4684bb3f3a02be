# What the paper claims of this family. docs/artifact.md has the format.

broadcast_at_copy:
  says: Four broadcast additions each reach 0.93 of a copy.
  of:
    table: benchmarks
    where: { kernel: broadcast/auto, problem: broadcast_add_bf16, regime: cold }
    rows: 4
    column: of_limit
    take: min
  at_least: 0.93
  gpus: [h100_sxm, h200]
