"""The MPI baselines of the comparison benchmark: their installation, best settings and launch commands."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BASELINES_DIRECTORY = ROOT / "build" / "baselines"
CONDA_PACKAGES = {"openmpi": ["openmpi", "ucc"], "mpich": ["mpich"], "intel": ["impi_rt"]}

Environment = dict[str, str]


@dataclass(frozen=True)
class Baseline:
    installation: str  # A key of CONDA_PACKAGES.
    abi: str  # The installation to compile against. Intel's runtime has no headers, but MPICH's ABI.
    common_environment: Environment
    shared_memory_environment: Environment
    oversubscribed_environment: Environment
    tcp_environment: Environment


def make_mca_variables(**parameters: str) -> Environment:
    return {f"OMPI_MCA_{name}": value for name, value in parameters.items()}


OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    # These let the installation run after it has been copied to another path.
    **dict.fromkeys(["OPAL_PREFIX", "PRTE_PREFIX", "PMIX_PREFIX"], str(BASELINES_DIRECTORY / "openmpi")),
}
OPEN_MPI_YIELD = make_mca_variables(mpi_yield_when_idle="1")
UCC = OPEN_MPI | make_mca_variables(
    pml="ucx", pml_ucx_tls="any", pml_ucx_devices="any", coll_ucc_enable="1", coll_ucc_priority="100"
)
UCX_SHM = {"UCX_TLS": "self,sm", "UCX_LOG_LEVEL": "error"}
UCX_TCP = {"UCX_TLS": "self,tcp", "UCX_NET_DEVICES": "lo", "UCX_LOG_LEVEL": "error"}
INTEL = {"I_MPI_ROOT": str(BASELINES_DIRECTORY / "intel"), "I_MPI_PIN": "0"}
INTEL_SHM = {"I_MPI_FABRICS": "shm"}
INTEL_YIELD = {"I_MPI_THREAD_YIELD": "2", "I_MPI_SPIN_COUNT": "1"}
INTEL_TCP = {
    "I_MPI_FABRICS": "ofi",
    "I_MPI_COLL_INTRANODE": "pt2pt",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "FI_PROVIDER_PATH": str(BASELINES_DIRECTORY / "intel/lib"),
}
BASELINES = {
    "intel": Baseline("intel", "mpich", INTEL, INTEL_SHM, INTEL_YIELD, INTEL_TCP),
    "intel-heap": Baseline(
        "intel", "mpich", INTEL | {"I_MPI_SHM_HEAP": "1"}, INTEL_SHM, INTEL_YIELD, INTEL_TCP
    ),
    "openmpi": Baseline(
        "openmpi",
        "openmpi",
        OPEN_MPI | make_mca_variables(pml="ob1"),
        make_mca_variables(btl="self,sm"),
        OPEN_MPI_YIELD,
        make_mca_variables(btl="self,tcp", btl_tcp_if_include="lo"),
    ),
    "ucc": Baseline("openmpi", "openmpi", UCC, UCX_SHM, OPEN_MPI_YIELD, UCX_TCP | {"UCC_TLS": "ucp"}),
    "mpich": Baseline(
        "mpich",
        "mpich",
        {},
        UCX_SHM,
        {"MPIR_CVAR_POLLS_BEFORE_YIELD": "1"},
        UCX_TCP | {"MPIR_CVAR_NOLOCAL": "1"},
    ),
}


def install_mpi(installation: str) -> Path:
    """Installs from conda-forge unless it is already installed. Returns the prefix."""
    prefix = BASELINES_DIRECTORY / installation
    if not (prefix / "bin" / "mpiexec").exists():
        installer = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
        if installer is None:
            sys.exit(
                f"cannot install {installation} from conda-forge: put micromamba, mamba or conda on PATH"
            )
        packages = ["--override-channels", "-c", "conda-forge", *CONDA_PACKAGES[installation]]
        subprocess.run([installer, "create", "-y", "-q", "-p", prefix, *packages], check=True)
    return prefix


def make_mpiexec_command(baseline: Baseline, rank_count: int) -> list[str]:
    return [f"{install_mpi(baseline.installation)}/bin/mpiexec", "-n", str(rank_count)]


def make_environment(baseline: Baseline, is_oversubscribed: bool, use_tcp: bool) -> Environment:
    prefix = install_mpi(baseline.installation)
    environment = baseline.common_environment | (
        baseline.tcp_environment if use_tcp else baseline.shared_memory_environment
    )
    if is_oversubscribed:
        environment |= baseline.oversubscribed_environment
    for name, directory in {"PATH": "bin", "LD_LIBRARY_PATH": "lib"}.items():
        environment[name] = ":".join(filter(None, [str(prefix / directory), os.environ.get(name)]))
    return environment
