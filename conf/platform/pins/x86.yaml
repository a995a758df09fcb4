# Each environment lists builds. A CUDA run takes the first whose `cuda` the driver supports;
# a CPU run takes the one without `cuda`. `options` go to `uv pip install`.

deepmd3_tf:
  # DeePMD's operators load CUDA 12's runtime, which the cu12 extra brings. Newer drivers run it too.
  - cuda: "12.0"
    python: ">=3.10,<3.14"
    packages: ["deepmd-kit[gpu,cu12]==3.2.0", "tensorflow[and-cuda]==2.21.0"]
    gigabytes: 7
  - python: ">=3.10,<3.14"
    packages: ["deepmd-kit[cpu]==3.2.0"]
    gigabytes: 2

deepmd3_pt:
  # The wheel works only with the PyTorch that it was compiled for, which the torch extra pins.
  # The default build of that PyTorch needs a CUDA 13 driver; older drivers take PyTorch's own index.
  - cuda: "13.0"
    python: ">=3.10,<3.14"
    packages: ["deepmd-kit[torch]==3.2.0"]
    gigabytes: 6
  - cuda: "12.8"
    python: ">=3.10,<3.14"
    packages: ["deepmd-kit[torch]==3.2.0"]
    options: [--torch-backend=cu128]
    gigabytes: 8
  - cuda: "12.0"
    python: ">=3.10,<3.14"
    packages: ["deepmd-kit[torch]==3.2.0"]
    options: [--torch-backend=cu126]
    gigabytes: 7
  - python: ">=3.10,<3.14"
    packages: ["deepmd-kit[torch]==3.2.0"]
    gigabytes: 6

deepmd2_tf:
  - cuda: "12.0"
    python: ">=3.10,<3.13"
    packages: ["deepmd-kit[gpu,cu12]==2.2.11", "tensorflow[and-cuda]==2.16.2"]
    gigabytes: 6
  - python: ">=3.10,<3.13"
    packages: ["deepmd-kit[cpu]==2.2.11"]
    gigabytes: 2

mlc:
  # PyPI holds source placeholders, version 0.1, under these names: the exact versions and
  # --only-binary rule them out. mlc-ai is TVM. apache-tvm-ffi 0.1.13 has another ABI.
  - cuda: "13.0"
    python: ">=3.10,<3.14"
    packages: ["mlc-llm-cu130==0.20.0.dev0", "mlc-ai-cu130==0.20.0", "apache-tvm-ffi<0.1.13"]
    options: [--find-links=https://mlc.ai/wheels, "--only-binary=mlc-llm-cu130,mlc-ai-cu130"]
    gigabytes: 9
  - cuda: "12.8"
    python: ">=3.10,<3.14"
    packages: ["mlc-llm-cu128==0.20.0.dev0", "mlc-ai-cu128==0.20.0", "apache-tvm-ffi<0.1.13"]
    options: [--find-links=https://mlc.ai/wheels, "--only-binary=mlc-llm-cu128,mlc-ai-cu128"]
    gigabytes: 9
  - python: ">=3.10,<3.14"
    packages: ["mlc-llm-cpu==0.20.0.dev0", "mlc-ai-cpu==0.20.0", "apache-tvm-ffi<0.1.13"]
    options: [--find-links=https://mlc.ai/wheels, "--only-binary=mlc-llm-cpu,mlc-ai-cpu"]
    gigabytes: 7

transformers:
  # The same PyTorch as deepmd3_pt, so that it is downloaded once.
  - cuda: "13.0"
    python: ">=3.10,<3.14"
    packages: ["transformers==5.27.1", "torch==2.11.0", "accelerate>=1.1,<2"]
    gigabytes: 5
  - cuda: "12.8"
    python: ">=3.10,<3.14"
    packages: ["transformers==5.27.1", "torch==2.11.0", "accelerate>=1.1,<2"]
    options: [--torch-backend=cu128]
    gigabytes: 7
  - cuda: "12.0"
    python: ">=3.10,<3.14"
    packages: ["transformers==5.27.1", "torch==2.11.0", "accelerate>=1.1,<2"]
    options: [--torch-backend=cu126]
    gigabytes: 6
  - python: ">=3.10,<3.14"
    packages: ["transformers==5.27.1", "torch==2.11.0", "accelerate>=1.1,<2"]
    gigabytes: 5

lammps:
  - cuda: "12.0"
    python: ">=3.10,<3.14"
    packages: ["deepmd-kit[gpu,cu12,lmp]==3.2.0", "tensorflow[and-cuda]==2.21.0"]
    gigabytes: 7
  - python: ">=3.10,<3.14"
    packages: ["deepmd-kit[cpu,lmp]==3.2.0"]
    gigabytes: 2
