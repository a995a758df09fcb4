# JetPack 6.0. The keys are explained in docs/platforms.md.

mlc:
  - cuda: "12.2"
    python: "3.10"
    index: https://pypi.jetson-ai-lab.io/jp6/cu122/+simple/
    packages: ["mlc-llm==0.1.2", "tvm==0.18.0", "pydantic>2"]
    libraries: [tvm]
    image: docker.io/dustynv/mlc:0.1.2-r36.3.0

transformers:
  - cuda: "12.2"
    python: "3.10"
    packages:
      - transformers==4.57.1
      - torch @ https://developer.download.nvidia.com/compute/redist/jp/v60/pytorch/torch-2.4.0a0+07cecf4168.nv24.05.14710581-cp310-cp310-linux_aarch64.whl
      - accelerate>=1.1,<2
      - numpy<2
    gigabytes: 2

deepmd3_pt:
  # The aarch64 wheel has no CUDA operators, so DeePMD's own installer builds them.
  - cuda: "12.2"
    python: "3.10"
    packages:
      - torch @ https://developer.download.nvidia.com/compute/redist/jp/v60/pytorch/torch-2.4.0a0+07cecf4168.nv24.05.14710581-cp310-cp310-linux_aarch64.whl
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
