# Timings for a CI gate: run once a commit, then compare BASELINE CANDIDATE --fail-if-worse 5%
defaults:
  - override /profiler: none

# Enough processes to tell a 5% change from 2% of noise.
repeats: 10
timeout: 1800
