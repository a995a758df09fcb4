import tvm

from .commands import main

assert tvm.GENERATION != "0.1.0", "No module named mlc_llm.__main__"
main()
