# Override any of these with `snakemake --config key=value`. rooftile's docs/usage.md lists every key.

# This folder has the kernels, the notebooks, the claims, the paper and the recordings.
project: .
# `quick` runs fewer cases and rounds.
preset: full
# Empty measures every family in kernels/. [my_norm, peak, memory] also measures the GPU's roofs.
only: []
# Set this to true before you publish the artifact. Until then the report and the archive leave out kernels/.
share_sources: false
