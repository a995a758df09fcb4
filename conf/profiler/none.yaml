_target_: runner.profilers.base.Profiler
