import functools

import tvm


@functools.lru_cache(None)
def detect_device(device_hint):
    """The real one asks a child process, once."""
    tvm.note(searched_for=device_hint)
    if device_hint == "cuda" and not tvm.cuda().exist:
        raise tvm.captured_error("no_cuda_device.txt")
    return tvm.device(device_hint)
