# Where does a DeePMD step's GPU time go, at a size that keeps a GPU busy?
defaults:
  - override /workload: deepmd
  - override /profiler: nsys

workload:
  atoms: 4000
  batch_size: 4
  embedding: [25, 50, 100]
  fitting: [240, 240, 240]
