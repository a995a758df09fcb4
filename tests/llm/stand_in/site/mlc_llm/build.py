"""The builder of MLC 0.1.0."""

import argparse
import json
import sys
from pathlib import Path

import tvm

assert tvm.GENERATION == "0.1.0", "No module named mlc_llm.build"
parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--model", type=Path)
parser.add_argument("--artifact-path", type=Path)
parser.add_argument("--quantization")
parser.add_argument("--target")
parser.add_argument("--max-seq-len", type=int)
parser.add_argument("--use-cuda-graph", action="store_true")
parser.add_argument("--use-safetensors", action="store_true")
given = parser.parse_args()
tvm.note(command="build", arguments=sys.argv[1:])
assert given.use_safetensors == (given.model / "model.safetensors").exists()
name = f"{given.model.name}-{given.quantization}"
params = given.artifact_path / name / "params"
params.mkdir(parents=True)
config = {"conv_template": "llama_default", "max_window_size": given.max_seq_len}
(params / "mlc-chat-config.json").write_text(json.dumps(config))
(params / tvm.WEIGHT_INDEX).write_text('{"records": []}')
(params.parent / f"{name}-{given.target}.so").write_text("")
