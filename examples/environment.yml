# From the root of the checkout, after bash ci/install.sh: conda env create --file examples/environment.yml
name: hilt-example
channels:
  - ./build/channel  # Or the URL of a channel made by ci/publish.sh.
  - conda-forge
dependencies:
  - hilt=0.1.0=cuda130*  # Under a driver older than 580: cuda129*
  - matplotlib-base
  - python=3.13
  - pytorch=2.10.0
