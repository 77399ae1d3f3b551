# conda env create -f environment.yml && conda activate coldpac
#
# conda-forge provides Python and a matching pair of CPU builds of torch and torchvision (for CUDA,
# write pytorch-gpu). pip then installs the rest from pyproject.toml, which has the only list.
name: coldpac
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - pytorch-cpu=2.13.*
  - torchvision
  - pip
  - pip:
      - --editable .[dev]
