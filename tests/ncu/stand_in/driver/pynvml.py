"""Stands in for the driver of a machine with one Tesla T4."""


class NVMLError(Exception):
    pass


ANSWERS = {
    "nvmlInit": None,
    "nvmlShutdown": None,
    "nvmlSystemGetCudaDriverVersion": 13020,
    "nvmlSystemGetDriverVersion": "595.45.04",
    "nvmlDeviceGetCount": 1,
    "nvmlDeviceGetHandleByIndex": 0,
    "nvmlDeviceGetUUID": "GPU-00000000-0000-0000-0000-000000000000",
    "nvmlDeviceGetName": "Tesla T4",
    "nvmlDeviceGetCudaComputeCapability": (7, 5),
}
globals().update({name: lambda *_, answer=answer: answer for name, answer in ANSWERS.items()})
