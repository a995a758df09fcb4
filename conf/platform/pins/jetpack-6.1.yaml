# JetPack 6.1 to 6.2.3. The keys are explained in docs/platforms.md.

mlc:
  - cuda: "12.6"
    python: "3.10"
    index: https://pypi.jetson-ai-lab.io/jp6/cu126/+simple/
    packages: ["mlc-llm==0.20.0", "tvm==0.20.0", "pydantic>2"]
    libraries: [tvm]
    image: docker.io/dustynv/mlc:0.20.0-r36.4.0

transformers:
  - cuda: "12.6"
    python: "3.10"
    index: https://pypi.jetson-ai-lab.io/jp6/cu126/+simple/
    packages:
      - transformers==5.27.1
      - torch==2.8.0
      - accelerate>=1.1,<2
      - numpy<2
    gigabytes: 2

deepmd3_pt:
  # The aarch64 wheel has no CUDA operators, so DeePMD's own installer builds them.
  - cuda: "12.6"
    python: "3.10"
    index: https://pypi.jetson-ai-lab.io/jp6/cu126/+simple/
    packages:
      - torch==2.8.0
      - numpy<2
    from_source: ["deepmd-kit==3.2.0"]
    build_variables:
      DP_VARIANT: cuda
      DP_ENABLE_PYTORCH: "1"
      DP_ENABLE_TENSORFLOW: "0"
      PYTORCH_ROOT: "{packages}/torch"
      CUDAToolkit_ROOT: /usr/local/cuda
      CMAKE_ARGS: -DCMAKE_CUDA_ARCHITECTURES={chip}
    gigabytes: 2
