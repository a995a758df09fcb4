# JetPack 5.1 to 5.1.6. The keys are explained in docs/platforms.md.

mlc:
  # The only pair that was built for JetPack 5.
  - cuda: "11.4"
    python: "3.8"
    index: https://pypi.jetson-ai-lab.io/jp5/cu114/+simple/
    packages: ["mlc-llm==0.1.0", "mlc-chat==0.1.0", "tvm==0.15.0", "pydantic>2"]
    libraries: [tvm]
    image: docker.io/dustynv/mlc:r35.4.1

transformers:
  # The last release for Python 3.8.
  - cuda: "11.4"
    python: "3.8"
    packages:
      - transformers==4.46.3
      - torch @ https://developer.download.nvidia.com/compute/redist/jp/v512/pytorch/torch-2.1.0a0+41361538.nv23.06-cp38-cp38-linux_aarch64.whl
      - accelerate==1.0.1
    gigabytes: 1

deepmd2_tf:
  # DeePMD-kit 3 needs a newer Python than NVIDIA's wheels for JetPack 5 have.
  - cuda: "11.4"
    python: "3.8"
    packages:
      - tensorflow @ https://developer.download.nvidia.com/compute/redist/jp/v512/tensorflow/tensorflow-2.12.0+nv23.06-cp38-cp38-linux_aarch64.whl
    from_source: ["deepmd-kit==2.2.11"]
    build_variables:
      DP_VARIANT: cuda
      TENSORFLOW_ROOT: "{packages}/tensorflow"
      CUDAToolkit_ROOT: /usr/local/cuda
      CMAKE_ARGS: -DCMAKE_CUDA_ARCHITECTURES={chip}
    gigabytes: 2
