"""The cells of the comparison benchmark. A cell is one call: a collective, a size and its other arguments."""

import random
from dataclasses import dataclass

DEFAULT_COLLECTIVES = ["all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast"]
DEFAULT_SIZES = [
    8,
    44,
    256,
    1024,
    3100,
    8192,
    23004,
    65536,
    250004,
    1 << 20,
    3000004,
    8 << 20,
    25000004,
    64 << 20,
]

REDUCTIONS = ["all_reduce", "reduce", "reduce_scatter", "in_flight"]
BLOCK_COLLECTIVES = ["reduce_scatter", "all_gather", "all_to_all", "gather", "scatter"]
COMMON_COLLECTIVES = [*DEFAULT_COLLECTIVES, "reduce", "scatter"]
COLLECTIVES = {
    "c": [*COMMON_COLLECTIVES, "gather", "send_recv", "in_flight"],
    "hccl": COMMON_COLLECTIVES,
    "nccl": [*COMMON_COLLECTIVES, "gather", "send_recv"],
}
COMMON_TYPES = ["int8", "int32", "int64", "uint64", "fp16", "bf16", "fp32", "fp64"]
NCCL_TYPES = [*COMMON_TYPES, "uint8", "uint32", "fp8e4m3", "fp8e5m2"]
TYPES = {"c": [*NCCL_TYPES, "int16", "uint16"], "hccl": [*COMMON_TYPES, "int16"], "nccl": NCCL_TYPES}
COMMON_OPS = ["sum", "prod", "min", "max"]
OPS = {"c": [*COMMON_OPS, "avg", "premul"], "hccl": COMMON_OPS, "nccl": [*COMMON_OPS, "avg"]}
BITWISE_OPS = ["and", "or", "xor"]
MAX_TOTAL_BYTES = 64 << 20
MAX_IN_FLIGHT_BYTES = 1 << 20


@dataclass(frozen=True)
class Cell:
    """The field names are keys of the stored `rankfold-race` format and of --vary."""

    collective: str
    bytes: int
    memory: str
    interface: str = "hccl"
    type: str = "fp32"
    op: str = "sum"
    in_place: bool = False
    uneven: bool = False
    skew: int = 0  # Offset of the buffers from their allocations, in elements.
    read: bool = False  # Also time a first read of the result.

    def format_details(self) -> str:
        words = [self.interface, self.memory, self.type, *[self.op] * (self.collective in REDUCTIONS)]
        return " ".join([*words, *["in place"] * self.in_place, *["uneven"] * self.uneven, f"+{self.skew}"])


def generate_random_cells(count: int, rank_count: int, seed: int) -> list[Cell]:
    """Returns `count` cells in ascending order of size. The sizes are log-uniform."""
    generator = random.Random(seed * 1000 + rank_count)
    cells = [
        Cell("barrier", 0, "heap", "c"),
        Cell("barrier", 0, "heap", "hccl"),
        Cell("split", 0, "heap", "c"),
    ]
    while len(cells) < count:
        interface = generator.choice(["c", "c", "hccl", "nccl"])
        collective = generator.choice(COLLECTIVES[interface])
        data_type = generator.choice(TYPES[interface])
        ops = OPS[interface] + BITWISE_OPS * (interface == "c" and "int" in data_type)
        max_bytes = MAX_IN_FLIGHT_BYTES if collective == "in_flight" else MAX_TOTAL_BYTES // rank_count
        cells.append(
            Cell(
                collective,
                int(4 * (max_bytes / 4) ** generator.random()),
                generator.choice(["heap", "malloc"]),
                interface,
                data_type,
                generator.choice(ops) if collective in REDUCTIONS else "sum",
                in_place=collective != "send_recv" and generator.random() < 0.5,
                uneven=interface == "c" and collective in BLOCK_COLLECTIVES and generator.random() < 0.5,
                skew=generator.choice([0, generator.randrange(1, 64)]),
            )
        )
    return sorted(cells, key=lambda cell: cell.bytes)
