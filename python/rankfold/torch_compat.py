"""Patches that some supported releases of torch need for this backend."""

from datetime import timedelta
from functools import wraps
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.constants import default_pg_timeout


def apply_patches() -> None:
    if torch.__version__ < "2.16":
        patch_monitored_barrier()


def patch_monitored_barrier() -> None:
    """Before 2.16, dist.monitored_barrier may reject every backend that is not named gloo."""
    original = dist.monitored_barrier

    @wraps(original)
    def monitored_barrier(group: Any = None, timeout: Any = None, wait_all_ranks: bool = False) -> Any:
        process_group = dist.group.WORLD if group is None else group
        if not isinstance(process_group, dist.ProcessGroup) or not any(
            part in ("cpu:rankfold", "cpu:hccl") for part in dist.get_backend_config(process_group).split(",")
        ):
            return original(group, timeout, wait_all_ranks)
        duration = timedelta(seconds=timeout) if isinstance(timeout, int | float) else timeout
        return process_group.monitored_barrier(duration or default_pg_timeout, wait_all_ranks)  # type: ignore[attr-defined]

    dist.monitored_barrier = dist.distributed_c10d.monitored_barrier = monitored_barrier
