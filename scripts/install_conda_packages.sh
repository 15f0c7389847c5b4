#!/bin/sh
# Creates a conda environment from conda-forge, unless it exists: install_conda_packages.sh PREFIX PACKAGE...
set -eu
[ ! -e "$1/.complete" ] || exit 0
if ! installer=$(command -v micromamba || command -v mamba || command -v conda); then
  echo "$0: micromamba, mamba or conda must be on PATH to install packages into $1" >&2
  exit 1
fi
rm -rf "$1"
"$installer" create -y -q --override-channels -c conda-forge -p "$@" >/dev/null
touch "$1/.complete"
