# How many FLOPs is a DeePMD step, and how near the roofline does it run?
defaults:
  - override /workload: deepmd
  - override /profiler: ncu
