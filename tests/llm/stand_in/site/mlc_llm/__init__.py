import os
import sys

import tvm

__version__ = "0.1.dev0"

if tvm.SETTINGS["mismatched"]:
    print("what():  Function ffi.GetKwargsObject not found", file=sys.stderr, flush=True)
    os.abort()
if tvm.GENERATION == "0.1.1":
    from .chat_module import ChatConfig, ChatModule, ConvConfig  # noqa: F401
elif tvm.GENERATION != "0.1.0":
    from .serve import AsyncMLCEngine, MLCEngine  # noqa: F401
