"""A trial import of MLC: `python -c THIS_TEXT DEVICE`.

Mismatched builds can abort the process, so each fact is printed as soon as it is known.
"""

from __future__ import annotations

import glob
import importlib
import importlib.metadata
import importlib.util
import json
import os
import re
import sys
from typing import Any


def tell(**facts: Any) -> None:
    print("\nprobe:", json.dumps(facts), flush=True)


def distributions() -> dict[str, str]:
    found: dict[str, str] = {}
    for one in importlib.metadata.distributions():
        name = re.sub(r"[_.]", "-", one.metadata["Name"] or "").lower()
        if re.fullmatch(r"mlc-(llm|chat|ai)(-.*)?|(apache-)?tvm(-ffi)?", name):
            found.setdefault(name, one.version)
    return found


def library_sizes(*modules: Any) -> list[int]:
    """One version number has been given to different builds."""
    folders = [glob.escape(os.path.dirname(module.__file__)) for module in modules]
    patterns = [os.path.join(one, name) for one in folders for name in ("lib*.so", "lib/lib*.so")]
    return sorted(os.path.getsize(path) for pattern in patterns for path in glob.glob(pattern))


def main(device: str) -> None:
    sys.path[:] = filter(None, sys.path)
    # MLC 0.1.0 also has an mlc_llm, which holds only its builder.
    packages = [name for name in ("mlc_chat", "mlc_llm") if importlib.util.find_spec(name)]
    tell(distributions=distributions(), packages=packages)
    if not packages:
        return
    tvm = importlib.import_module("tvm")
    tell(tvm_version=getattr(tvm, "__version__", ""))
    mlc = importlib.import_module(packages[0])
    tell(
        mlc_version=getattr(mlc, "__version__", ""),
        api=next((api for api in ("MLCEngine", "ChatModule") if hasattr(mlc, api)), None),
        has_tensors=hasattr(getattr(tvm, "runtime", None), "Tensor"),
        has_device=device == "cpu" or bool(tvm.cuda().exist),
        library_sizes=library_sizes(tvm, mlc),
    )


if __name__ == "__main__":
    main(sys.argv[1])
