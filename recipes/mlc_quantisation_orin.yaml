# Which MLC quantisation decodes fastest on an Orin?
defaults:
  - override /workload: mlc
  - override /platform: orin
  - override /profiler: nsys

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      workload.quantization: q0f16,q4f16_1,q4f16_ft,q3f16_1
