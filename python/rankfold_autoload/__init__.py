"""Registers the backend's names with torch. Every `import torch` runs this, so it loads nothing else."""

from functools import partial
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any


def _create(name: str, options: Any, _backend_options: Any) -> Any:
    from rankfold.backend import create

    return create(name, options)


def _is_hccl_name_taken(backends: Any) -> bool:
    return (
        hasattr(backends, "HCCL")
        or any(find_spec(vendor) for vendor in ("torch_npu", "habana_frameworks"))
        or bool(entry_points(group="torch.distributed.backends", name="hccl"))
    )


def register() -> None:
    import torch.distributed

    if not torch.distributed.is_available() or hasattr(torch.distributed.Backend, "RANKFOLD"):
        return
    backends = torch.distributed.Backend
    for name in ["rankfold"] if _is_hccl_name_taken(backends) else ["rankfold", "hccl"]:
        backends.register_backend(name, partial(_create, name), extended_api=True, devices=["cpu", "cuda"])
