defaults:
  - _self_
  - workload: deepmd
  - platform: auto
  - profiler: nsys
  - recipe: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# Unprofiled processes to time. null: 3, or 0 for a `command` that is profiled.
repeats: null
# Seconds that one process may take. null: no limit.
timeout: null
dry_run: false
# false forbids downloads.
install: true
output_dir: outputs

tracking:
  enabled: true
  # null: MLFLOW_TRACKING_URI, or else mlflow.db in output_dir.
  uri: null
  experiment: runner
  # null: the workload, the profiler and the overrides.
  run_name: null

hydra:
  # Hydra's copy of the overrides could hold secrets; config.yaml is saved without them.
  output_subdir: null
  job:
    chdir: false
  run:
    dir: ${output_dir}/${now:%Y-%m-%d_%H-%M-%S}_${hydra.runtime.choices.workload}_${unique:}
  sweep:
    dir: ${output_dir}/${now:%Y-%m-%d_%H-%M-%S}_sweep_${unique:}
    subdir: ${hydra.job.num}
