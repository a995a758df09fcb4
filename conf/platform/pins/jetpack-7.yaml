# JetPack 7.0 to 7.2, which run PyPI's CUDA 13 build of PyTorch. No MLC is known to be built for them.
# The keys are explained in docs/platforms.md.

transformers:
  - cuda: "13.0"
    python: "3.12"
    packages:
      - transformers==5.27.1
      - torch==2.11.0
      - accelerate>=1.1,<2
    gigabytes: 6

deepmd3_pt:
  # The aarch64 wheel has no CUDA operators, so DeePMD's own installer builds them.
  - cuda: "13.0"
    python: "3.12"
    packages:
      - torch==2.11.0
    from_source: ["deepmd-kit==3.2.0"]
    build_variables:
      DP_VARIANT: cuda
      DP_ENABLE_PYTORCH: "1"
      DP_ENABLE_TENSORFLOW: "0"
      PYTORCH_ROOT: "{packages}/torch"
      CUDAToolkit_ROOT: /usr/local/cuda
      CMAKE_ARGS: -DCMAKE_CUDA_ARCHITECTURES={chip}
    gigabytes: 6
