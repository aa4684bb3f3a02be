# Defaults. Override any of them with `snakemake --config key=value`.
# workflow/schemas/config.schema.yaml says what each one means.
project: null
preset: full
run: null
only: []
gpus: []
cluster: config/cluster.yaml
targets: [sm_75, sm_80, sm_86, sm_89, sm_90a, sm_100, sm_120]
kernel_paths: []
share_sources: false
recorded: null
nvcc: null
seed: 1
timeout_seconds: 60
judge: null
