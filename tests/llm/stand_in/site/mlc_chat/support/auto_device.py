from mlc_llm.support.auto_device import detect_device  # noqa: F401
