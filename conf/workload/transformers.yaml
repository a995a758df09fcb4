defaults:
  - /llm/requests@_here_
  - _self_

_target_: runner.workloads.transformers.Transformers

# A causal model: its name on Hugging Face, or a folder.
model: TinyLlama/TinyLlama-1.1B-Chat-v1.0
# float32, float16, bfloat16, or auto for the checkpoint's. null: auto, or float32 on a CPU.
dtype: null
batch_size: 1
# Run the Python code that comes with the model.
trust_remote_code: false

# Your own interpreter. null: an environment built from the platform's pins.
python: null
device: auto
