# conda env create -f environment.yml && conda activate paper && snakemake --cores 1
name: paper
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - gxx=13
  - pip
  - pip:
      - --requirement requirements.txt
