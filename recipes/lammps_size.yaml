# How does MD throughput grow with the number of atoms?
defaults:
  - override /workload: lammps
  - override /profiler: none

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      workload.atoms: 256,2048,16384
