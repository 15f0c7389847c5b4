#!/bin/sh
# Installs the package beside a release of torch, as a user would, and tests it: test_python.sh oldest|newest
# The oldest comes from conda-forge and gets the package from a git URL; the newest from PyPI, with a wheel.
set -eu
cd "$(dirname "$0")/.."
prefix=$PWD/build/torch-$1
install() { "$prefix/bin/python" -m pip install -q --root-user-action ignore "$@"; }

case $1 in
  oldest)
    scripts/install_conda_packages.sh "$prefix" python=3.12 'pytorch-cpu=2.10' numpy pytest pip
    install --force-reinstall --config-settings build-dir=build/python "git+file://$PWD"
    ;;
  newest)
    [ -d "$prefix" ] || /usr/bin/python3 -m venv "$prefix"
    "$prefix/bin/python" -m pip install -q --upgrade pip
    install --upgrade torch numpy pytest expecttest nanobind transformers
    rm -rf build/wheel
    "$prefix/bin/python" -m pip wheel -q --wheel-dir build/wheel --config-settings build-dir=build/python .
    install --force-reinstall build/wheel/*.whl
    ;;
  *) echo "$0: there is no release '$1'; use oldest or newest" >&2 && exit 2 ;;
esac

export RANKFOLD_CACHE_DIR="$prefix/cache"
scripts/isolated.sh "$prefix/bin/python" -B -m pytest -q tests/python
[ "$1" = newest ] || exit 0
scripts/isolated.sh "$prefix/bin/python" -B tests/upstream/distributed_suite.py --quick
PATH=$PATH:$prefix/bin scripts/isolated.sh /usr/bin/python3 -B -m pytest -q -m torchrun tests/cli
