#!/bin/sh
# Runs every linter or, with --fix, only the formatters.
set -eu
cd "$(dirname "$0")/.."
list_files() { git ls-files -z --cached --others --exclude-standard "$@"; }

tools=build/lint-tools/bin
if [ ! -x $tools/mypy ]; then
  /usr/bin/python3 -m venv build/lint-tools
  $tools/pip install -q 'ruff==0.17.*' 'mypy==2.5.*'
fi

if [ "${1:-}" = --fix ]; then
  list_files '*.c' '*.cc' '*.cu' '*.h' '*.hpp' | xargs -0 clang-format-22 -i
  exec $tools/ruff format -q
fi

list_files '*.c' '*.cc' '*.cu' '*.h' '*.hpp' | xargs -0 clang-format-22 --dry-run --Werror
list_files '*.sh' .ci/run | xargs -0 shellcheck
$tools/ruff format -q --check
$tools/ruff check -q

gcc=--gcc-install-dir=$(dirname "$(g++ -print-libgcc-file-name)")

# The Python package is checked against the newest torch.
python=build/torch-newest/bin/python
[ -x $python ] || scripts/test_python.sh newest
list_files '*.py' '*.pyi' ':!tests' | xargs -0 $tools/mypy --python-executable $python
packages=$($python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
headers=$($python -c 'import sysconfig; print(sysconfig.get_path("include"))')
# Each directory as one unit, since those headers take most of the time.
for part in native ops torch_backend; do
  printf '#include "%s"  // NOLINT\n' "$PWD/python/$part"/*.cc >"build/$part.cc"
  printf '%s\0' "build/$part.cc"
done | xargs -0 -I{} -P 2 clang-tidy-22 --quiet {} -- -std=c++23 "$gcc" -Iinclude -Ipython -isystem "$headers" \
  -isystem "$packages/torch/include" -isystem "$packages/nanobind/include"

cmake --preset lint >/dev/null
sed -n 's/^ *"file": "\(.*\)",*$/\1/p' build/lint/compile_commands.json | sort -u |
  xargs -d '\n' -n 1 -P "$(nproc)" clang-tidy-22 -p build/lint --quiet
