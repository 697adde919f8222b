"""Choosing a provider by its device, rather than by its name."""

import enum
from dataclasses import dataclass, field

from ._errors import Unsupported
from ._gpu import gpu_count
from ._providers import CPU, CUDA


class OrtHardwareDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


class OrtExecutionProviderDevicePolicy(enum.IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType
    device_id: int = 0
    vendor: str = ""
    vendor_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OrtEpDevice:
    ep_name: str
    device: OrtHardwareDevice
    ep_options: dict[str, str] = field(default_factory=dict)
    ep_metadata: dict[str, str] = field(default_factory=dict)
    ep_vendor: str = "Stoker"


def get_ep_devices() -> list[OrtEpDevice]:
    gpus = [OrtHardwareDevice(OrtHardwareDeviceType.GPU, index, "NVIDIA", 0x10DE) for index in range(gpu_count())]
    return [
        OrtEpDevice(CPU, OrtHardwareDevice(OrtHardwareDeviceType.CPU)),
        *(OrtEpDevice(CUDA, gpu, {"device_id": str(gpu.device_id)}) for gpu in gpus),
    ]


def providers_for(policy: OrtExecutionProviderDevicePolicy) -> list[str]:
    wants_gpu = policy in (policy.PREFER_GPU, policy.MAX_PERFORMANCE)
    return [CUDA, CPU] if wants_gpu and gpu_count() else [CPU]


def register_execution_provider_library(name: str, path: str) -> None:
    raise Unsupported(f"Stoker cannot load the execution provider {name}\nhint: Use {CUDA}, which is Stoker's GPU.")
