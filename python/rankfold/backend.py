"""Creates the backend of a torch.distributed process group."""

import atexit
import os
import signal
import time
from functools import cache
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.constants import default_pg_timeout

from . import _native, extension, torch_compat

ERROR_PREFIX = b"failed: "


def create(name: str, options: Any) -> Any:
    module = initialize_process()
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        _native.install_sigint_monitor()
    is_hccl = name == "hccl"
    settings = make_settings(options, is_hccl)
    label = f"group {options.group_id}" if options.global_ranks_in_group else "default group"
    # If the default group uses this backend, derive the new group from it: it detects dead ranks and
    # needs no store.
    world, cpu = dist.group.WORLD, torch.device("cpu")
    if options.global_ranks_in_group and world is not None and cpu in world._device_types:
        ranks = options.global_ranks_in_group
        if backend := module.create_subgroup(name, world._get_backend(cpu), ranks, label, settings):
            return backend
    unique_id = (
        publish_unique_id(options, settings, is_hccl)
        if options.group_rank == 0
        else fetch_unique_id(options, label)
    )
    return module.create(name, unique_id, options.group_rank, options.group_size, label, settings)


def make_settings(options: Any, is_hccl: bool) -> list[str]:
    settings = [
        f"{name}={min(options.timeout.total_seconds(), 2**31 - 1)}"
        for name in ("RANKFOLD_CONNECT_TIMEOUT", "RANKFOLD_EXEC_TIMEOUT")
        if options.timeout != default_pg_timeout or not _native.is_setting_overridden(name, is_hccl)
    ]
    if options.global_ranks_in_group:
        settings.append(f"RANKFOLD_GLOBAL_RANK={options.global_ranks_in_group[options.group_rank]}")
    world = dist.get_world_size() if dist.is_initialized() else options.group_size
    if options.group_size == 1 or os.environ.get("LOCAL_WORLD_SIZE") == os.environ.get(
        "WORLD_SIZE", ""
    ) == str(world):
        settings.append("RANKFOLD_SINGLE_HOST=1")
    # A rendezvous address from the environment would give all groups the same unique id.
    return [*settings, "RANKFOLD_COMM_ID="]


def make_store_key(rank: int) -> str:
    """A store may outlive a group, so each rank has a separate key, which it deletes after reading."""
    return f"rankfold/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{rank}"


def publish_unique_id(options: Any, settings: list[str], is_hccl: bool) -> bytes:
    def publish(message: bytes) -> None:
        if keys := [make_store_key(rank) for rank in range(1, options.group_size)]:
            options.store.multi_set(keys, [message] * len(keys))

    try:
        unique_id = _native.unique_id(settings, is_hccl)
    except _native.Error as error:
        publish(ERROR_PREFIX + str(error).encode())
        raise
    publish(unique_id)
    return unique_id


def fetch_unique_id(options: Any, label: str) -> bytes:
    """Polls the store for the unique id, because SIGINT cannot interrupt the store's blocking wait."""
    key = make_store_key(options.group_rank)
    root_name = f"rank {(options.global_ranks_in_group or [0])[0]}"
    start = time.monotonic()
    while not options.store.check([key]):
        elapsed = time.monotonic() - start
        if elapsed > options.timeout.total_seconds():
            raise dist.DistBackendError(f"{label}: {root_name} did not join within {options.timeout}")
        time.sleep(min(0.0002 + elapsed / 10, 0.1))
    message: bytes = options.store.get(key)
    options.store.delete_key(key)
    if message.startswith(ERROR_PREFIX):
        raise dist.DistBackendError(f"{label}: {root_name} {message.decode()}")
    return message


@cache
def initialize_process() -> ModuleType:
    module = extension.load()
    atexit.register(module.shut_down_all)
    # This makes DDP allocate its buckets from the backend. With GPUs it would also affect NCCL groups.
    if torch.cuda.device_count() == 0:
        os.environ.setdefault("DDP_DISABLE_COMM_MEM", "0")
    torch_compat.apply_patches()
    return module
