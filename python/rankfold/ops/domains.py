"""The operators' communicators, each with a cache of its operations."""

from functools import lru_cache
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import torch.distributed as dist

from .. import _native, _ops, extension
from ..backend import make_settings


class Domain:
    """A communicator for the operators. Each process group gets its own, so it may have any backend."""

    def __init__(self, native_domain: _ops.Domain) -> None:
        self.rank, self.size = native_domain.rank, native_domain.size
        self.operation = lru_cache(256)(
            lambda name, *parameters: getattr(_ops, name)(native_domain, *parameters)
        )


def join_domain(rank: int, size: int, domain: int = 0) -> Domain:
    """Connects ranks of one host through LCAL_COMM_ID, with no process group. Pass the result as `group`."""
    return Domain(_ops.join_domain(rank, size, domain))


domains_by_group: WeakKeyDictionary[Any, Domain] = WeakKeyDictionary()


def get_domain(group: Any) -> Domain:
    if isinstance(group, Domain):
        return group
    if group is None and not dist.is_initialized():
        raise RuntimeError("there is no default process group; call init_process_group, or pass a `group`")
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, dist.ProcessGroup):
        raise ValueError("`group` must be a process group that this rank is in, or come from join_domain")
    if group not in domains_by_group:
        domains_by_group[group] = create_domain(group)
    return domains_by_group[group]


def create_domain(group: Any) -> Domain:
    ranks = dist.get_process_group_ranks(group)
    backend = group._get_backend(group._device_types[0])
    options = SimpleNamespace(
        # Some releases of torch expose `options` only on their built-in backends.
        timeout=backend.options._timeout
        if hasattr(backend, "options")
        else extension.load().get_timeout(backend),
        global_ranks_in_group=ranks,
        group_rank=group.rank(),
        group_size=group.size(),
    )
    is_hccl = dist.get_backend(group) == "hccl"
    settings = make_settings(options, is_hccl)
    message = [_native.unique_id(settings, is_hccl) if group.rank() == 0 else b""]
    dist.broadcast_object_list(message, ranks[0], group)
    return Domain(_ops.join(message[0], group.rank(), group.size(), settings, is_hccl))
