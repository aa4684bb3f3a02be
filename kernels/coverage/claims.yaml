# What the paper claims of this family. docs/artifact.md has the format.

coverage_linear:
  says: On 40 or more random cases, linear is on average at least 1.03 times as fast as PyTorch's.
  quantity: &over_pytorch the geometric mean of our speed over PyTorch's
  of: &mean
    table: coverage
    # A rival that waits for the GPU has the host's time in its own, which would flatter us.
    where: &counted { operator: linear, baseline_waits: "False" }
    rows: 40
    column: speedup
    take: geometric_mean
  at_least: 1.03
  gpus: &hopper [h100_sxm, h200]

coverage_matmul:
  says: On 40 or more random cases, matmul is on average at least 1.03 times as fast as PyTorch's.
  quantity: *over_pytorch
  of: { <<: *mean, where: { <<: *counted, operator: matmul } }
  at_least: 1.03
  gpus: *hopper

coverage_grouped_mm:
  says: On 40 or more random cases, grouped_mm is on average at least 1.06 times as fast as PyTorch's.
  quantity: *over_pytorch
  of: { <<: *mean, where: { <<: *counted, operator: grouped_mm } }
  at_least: 1.06
  gpus: *hopper

coverage_softmax:
  says: On 40 or more random cases, softmax is on average at least 1.42 times as fast as PyTorch's.
  quantity: *over_pytorch
  of: { <<: *mean, where: { <<: *counted, operator: softmax } }
  at_least: 1.42
  gpus: *hopper

coverage_log_softmax:
  says: On 40 or more random cases, log_softmax is on average at least 1.42 times as fast as PyTorch's.
  quantity: *over_pytorch
  of: { <<: *mean, where: { <<: *counted, operator: log_softmax } }
  at_least: 1.42
  gpus: *hopper

coverage_cross_entropy:
  says: On 40 or more random cases, cross_entropy is on average at least 1.75 times as fast as PyTorch's.
  quantity: *over_pytorch
  of: { <<: *mean, where: { <<: *counted, operator: cross_entropy } }
  at_least: 1.75
  gpus: *hopper

coverage_rms_norm:
  says: On 40 or more random cases, rms_norm is on average at least 1.37 times as fast as PyTorch's.
  quantity: *over_pytorch
  of: { <<: *mean, where: { <<: *counted, operator: rms_norm } }
  at_least: 1.37
  gpus: *hopper

coverage_layer_norm:
  says: On 40 or more random cases, layer_norm is on average at least 1.38 times as fast as PyTorch's.
  quantity: *over_pytorch
  of: { <<: *mean, where: { <<: *counted, operator: layer_norm } }
  at_least: 1.38
  gpus: *hopper

coverage_conv2d:
  says: On 40 or more random cases, conv2d is on average at least 1.40 times as fast as PyTorch's.
  quantity: *over_pytorch
  of: { <<: *mean, where: { <<: *counted, operator: conv2d } }
  at_least: 1.40
  gpus: *hopper

coverage_attention:
  says: On 40 or more random cases, scaled_dot_product_attention is on average at least 1.03 times as fast as PyTorch's.
  quantity: *over_pytorch
  of: { <<: *mean, where: { <<: *counted, operator: scaled_dot_product_attention } }
  at_least: 1.03
  gpus: *hopper

coverage_worst:
  says: No case of this run's random draw is refused, or runs at less than 0.80 of PyTorch's speed.
  quantity: our least speed over PyTorch's
  of: { table: coverage, rows: 424, column: speedup, take: min }
  at_least: 0.80
  gpus: *hopper

coverage_validated:
  says: No random case that this GPU supports is wrong, crashes or hangs.
  quantity: the number of cases that fail
  of: { table: coverage, take: failures }
  exactly: 0
