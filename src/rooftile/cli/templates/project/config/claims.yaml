# What the paper claims. `snakemake --cores 1 verify` tests each claim, and the paper's text may depend on one.

faster_than_cupy:
  says: In every cold case, our RMSNorm is at least 1.5 times as fast as the same formula in CuPy.
  family: my_norm
  of:
    table: benchmarks
    where: { kernel: my_norm/rows, regime: cold }
    column: speedup
  at_least: 1.5
