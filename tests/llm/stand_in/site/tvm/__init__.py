"""The little of TVM that is looked at, and what the stand-in's other modules share."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

CORPUS = Path(__file__).parent / "corpus"
SETTINGS = json.loads((Path(__file__).parent / "stand_in.json").read_text())
GENERATION = SETTINGS["generation"]
WEIGHT_INDEX = "tensor-cache.json" if GENERATION == "wheel" else "ndarray-cache.json"
PREFILL_S, TOKEN_S = 0.02, 0.002

runtime = SimpleNamespace(**{"Tensor" if GENERATION == "wheel" else "NDArray": object})


def cuda(index=0):
    return SimpleNamespace(exist=SETTINGS["cuda"])


def device(name):
    return SimpleNamespace(name=name)


def note(**call):
    if "MLC_STAND_IN_CALLS" in os.environ:
        with open(os.environ["MLC_STAND_IN_CALLS"], "a") as file:
            print(json.dumps(call), file=file)


def captured_error(name):
    kind, _, text = (CORPUS / "errors" / name).read_text().strip().splitlines()[-1].partition(": ")
    return {"ValueError": ValueError, "FileNotFoundError": FileNotFoundError}[kind](text)


def load(model, library):
    """The model's config, limited by what the library was compiled for."""
    if not (Path(model) / "mlc-chat-config.json").exists():
        raise captured_error("unconverted_model.txt")
    if not (library and Path(library).is_file()):
        raise captured_error("missing_model_lib.txt")
    (Path(model) / WEIGHT_INDEX).read_text()
    config = json.loads((Path(model) / "mlc-chat-config.json").read_text())
    return {**config, **json.loads(Path(library).read_text() or "{}")}


def encode(text):
    return [100 + len(word) for word in text.split()]
