{% set version = load_file_regex(load_file="../python/hilt/_version.py", regex_pattern='"(.+)"', from_recipe_dir=True)[1] %}
# Raise this to publish the same version again.
{% set number = 0 %}

{% set cuda = cuda_compiler_version | default("13.0") | string %}
{% set cuda12 = cuda.startswith("12.") %}
# Where the driver allows both, solvers take the higher build number, and so CUDA 13.
{% set cuda_number = number + (0 if cuda12 else 100) %}
{% set filtered = environ.get("HILT_KERNELS") or environ.get("HILT_IGNORE_KERNELS") %}
{% set kernel_set = hilt_kernel_set | default("default") %}
{% set selection = ("" if kernel_set == "default" else "_" ~ kernel_set) ~ ("_filtered" if filtered else "") %}
{% set cuda_build = "cuda" ~ cuda.replace(".", "") ~ selection ~ "_" ~ cuda_number %}
# CUDA 12.9 cannot compile for sm_110.
{% set targets = (hilt_targets | default("90") | string).split() | reject("eq", "110" if cuda12 else "") | list %}
{% set arm_only = ["87", "110"] %}

{% macro kernel_pack(target) %}
    script: install-components.sh
    build:
      skip: {{ target not in targets }}
      number: {{ cuda_number }}
      string: {{ cuda_build }}
      script_env:
        - HILT_COMPONENTS=sm{{ target }}
    requirements:
      build:
        - {{ compiler("cxx") }}
        - {{ stdlib("c") }}
        - cmake >=3.26
      host:
        - libstdcxx
      run:
        - libhilt {{ version }} {{ cuda_build }}
    about:
      summary: hilt's kernels for sm_{{ target }}
      license: Apache-2.0 AND BSD-3-Clause
      license_file:
        - LICENSE
        - build/LICENSE.cutlass
{% endmacro %}

package:
  name: hilt-split
  version: {{ version }}

# Named one by one, because the checkout also holds build trees and environments.
source:
{% for folder in ["cmake", "compat", "python", "src"] %}
  - path: ../{{ folder }}
    folder: {{ folder }}
{% endfor %}
{% for file in ["CMakeLists.txt", "LICENSE", "pyproject.toml"] %}
  - path: ../{{ file }}
{% endfor %}

# Everything is compiled once, here. Each native output then installs its CMake components.
build:
  number: {{ cuda_number }}
  skip: true  # [not linux]
  script_env:
    - CCACHE_DIR
    - HILT_TARGETS={{ targets | join(",") }}
    - HILT_KERNEL_SET={{ hilt_kernel_set }}
{% if filtered %}
    - HILT_KERNELS
    - HILT_IGNORE_KERNELS
{% endif %}

requirements:
  build:
    - {{ compiler("cxx") }}
    - {{ compiler("cuda") }}
    - {{ stdlib("c") }}
    - ccache
    - cmake >=3.26
    - ninja
    - python 3.12.*
  host:
    - cuda-cudart-static
    - cuda-version {{ cuda_compiler_version }}.*
    - cutlass 4.3.5.*
    - libtorch 2.10.* cpu*

outputs:
  - name: libhilt
    script: install-components.sh
    build:
      number: {{ cuda_number }}
      string: {{ cuda_build }}
      script_env:
        - HILT_COMPONENTS=runtime headers
      # The stable ABI outlives the release that it was compiled against.
      ignore_run_exports:
        - libtorch
      # Only hilt-python, which brings PyTorch, loads the binding. C++ users need none.
      missing_dso_whitelist:
        - "*/libtorch_cpu.so"
{% if filtered %}
      # Solvers then prefer any complete build on the same channel.
      track_features:
        - hilt_filtered
{% endif %}
    requirements:
      build:
        - {{ compiler("cxx") }}
        - {{ stdlib("c") }}
        - cmake >=3.26
      host:
        - libtorch 2.10.* cpu*
      # cudart is static, so only the driver matters. As a dependency it would shut out machines without a GPU.
      run_constrained:
        - __cuda >={{ "12.4" if cuda12 else "13" }}
        - libtorch >=2.9
        # The Python package holds the schemas by which the binding reads its arguments.
        - hilt-python {{ version }} py_{{ number }}
    about:
      summary: hilt's runtime library, C++ headers, CMake package and PyTorch binding
      license: Apache-2.0 AND BSD-3-Clause
      license_file:
        - LICENSE
        - build/LICENSE.cutlass

  # conda-build counts outputs before it expands a loop, so each one is written out.
  - name: hilt-kernels-sm80
    {{ kernel_pack("80") }}
  - name: hilt-kernels-sm87
    {{ kernel_pack("87") }}
  - name: hilt-kernels-sm89
    {{ kernel_pack("89") }}
  - name: hilt-kernels-sm90
    {{ kernel_pack("90") }}
  - name: hilt-kernels-sm100
    {{ kernel_pack("100") }}
  - name: hilt-kernels-sm110
    {{ kernel_pack("110") }}
  - name: hilt-kernels-sm120
    {{ kernel_pack("120") }}

  - name: hilt-python
    build:
      noarch: python
      number: {{ number }}
      string: py_{{ number }}
      script: python -m pip install . --no-deps --no-build-isolation -C wheel.cmake=false
      entry_points:
        - hilt = hilt.cli:main
    requirements:
      host:
        - pip
        - python 3.12.*
        - scikit-build-core >=0.11
      run:
        - libhilt {{ version }}
        - numpy  # safetensors writes through it.
        - python >=3.10
        - pytorch >=2.9
        - pyyaml
        - safetensors >=0.5
        - tqdm
    about:
      summary: hilt's Python package and command line
      license: Apache-2.0
      license_file: LICENSE

  # Optional: hilt does not depend on it, because it takes the place of spconv and cumm.
  - name: hilt-spconv
    build:
      noarch: python
      number: {{ number }}
      string: py_{{ number }}
      script: cp -r compat/spconv compat/cumm "$SP_DIR"
    requirements:
      host:
        - python 3.12.*
      run:
        - hilt-python {{ version }}
        - numpy >=1.21
        - python >=3.10
      run_constrained:
        - cumm <0a0
        - spconv <0a0
    test:
      imports:
        - spconv.pytorch.conv
        - spconv.utils
    about:
      summary: hilt's sparse convolution under the import name spconv
      license: Apache-2.0
      license_file: LICENSE

  - name: hilt
    build:
      number: {{ cuda_number }}
      string: {{ cuda_build }}
    requirements:
      run:
        - hilt-python {{ version }}
        - libhilt {{ version }} {{ cuda_build }}
{% for target in targets if target_platform == "linux-aarch64" or target not in arm_only %}
        - hilt-kernels-sm{{ target }} {{ version }} {{ cuda_build }}
{% endfor %}
    test:
      commands:
        - hilt {{ "info" if filtered else "smoke" }}

about:
  summary: Low-precision GEMM kernels for PyTorch that arrive compiled
  license: Apache-2.0
  license_file: LICENSE
