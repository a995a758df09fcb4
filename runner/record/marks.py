"""Names of the NVTX ranges that drivers open: start/end ranges in the default domain."""

# Encloses the steady steps that a profiler captures.
WINDOW = "runner_window"
WARMUP = "warmup"
# One training step, or one whole request to an LLM.
STEP = "step"
PREFILL = "prefill"
DECODE = "decode"
