# What the paper claims of this family. docs/artifact.md has the format.

scan_at_copy:
  says: At lengths from 16 to 4096, the FP16 scan moves at least 0.96 of a copy's bandwidth.
  of:
    table: benchmarks
    where: &scan
      kernel: scan/auto
      problem: scan_f16
      regime: cold
      bytes: "2147??????" # 1 GiB in and 1 GiB out
      case: ["*=16", "*=64", "*=256", "*=1000", "*=1024", "*=4096"]
    rows: 6
    column: of_limit
    take: min
  at_least: 0.96
  variation: 0.01
  gpus: &hopper [h100_sxm, h200]

scan_beats_cub:
  says: On 1 GiB, at every length, the FP16 scan has at least 0.98 of the speed of the fastest library call that ran.
  of: { table: benchmarks, where: { <<: *scan, case: "*" }, rows: 9, column: speedup, take: min }
  at_least: 0.98
  variation: 0.01
  gpus: *hopper

tensor_cores_no_help:
  says: At length 256, no tensor-core scan is more than 3% faster than warp shuffles.
  quantity: the time with shuffles over the best time with tensor cores
  of: { table: benchmarks, where: &at_256 { <<: *scan, case: "*=256" }, column: seconds }
  over:
    table: benchmarks
    where: { <<: *at_256, kernel: [scan/mma_*, scan/wmma_*] }
    rows: 19
    column: seconds
    take: min
  at_most: 1.03
  variation: 0.01
  gpus: *hopper

scan_mutants:
  says: None of the scan's 8 mutants passes our check.
  quantity: the number of mutants that pass
  of: { table: mutants, where: { honest: "False" }, rows: 8, column: ours, take: sum }
  exactly: 0

scan_validated:
  says: No scan kernel of ours that this GPU supports fails a check, before or while it is timed.
  quantity: the number of probes that fail
  of: { table: probes, where: { role: ours }, take: failures }
  no_failure_in: { table: benchmarks, where: { role: ours } }
  exactly: 0
