"""Runs the commands in the docs, checks their links, and compares the C API reference with the headers.

A command is an indented line, or a line of a fenced block whose language is a shell or is omitted. Put sample
output in a `text` block. Every command of the README and of docs/ runs, unless SKIPPED_COMMANDS lists it.
"""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from testbed import Testbed

ROOT = Path(__file__).resolve().parents[2]
DOCS_PAGES = sorted(str(path.relative_to(ROOT)) for path in (ROOT / "docs").rglob("*.md"))
USER_PAGES = ["README.md", *DOCS_PAGES]
ALL_PAGES = [*USER_PAGES, "CONTRIBUTING.md"]


def read_page(page):
    return (ROOT / page).read_text()


# ---- Commands ----

# Maps a command, without its comment, to the reason for skipping it. A trailing "..." matches any arguments.
SKIPPED_COMMANDS = {
    "make test": "it runs this test",
    "make bench": "it builds, and then runs a longer sweep of the README's all_reduce_test",
    "make install PREFIX=$HOME/rankfold": "it builds; the `prefix` fixture runs its `cmake --install`",
    "make deb": "`make test-install` runs it",
    "sudo apt install ./build/rankfold_*.deb": "it needs root; `make test-install` tests the package",
    "scripts/install_toolchain.sh": "it downloads a compiler",
    "pip install .": "`make test-python` builds and installs the package",
    "pip wheel ...": "it builds the package, as `make test-python` does",
    "bench/...": "a long benchmark, which downloads its baselines",
    "make race": "a long benchmark, which downloads its baselines",
    "scripts/isolated.sh ...": "a long benchmark",
    "scripts/gpu_check.sh...": "it packs or runs the tests for a GPU host",
    "scripts/many_core_check.sh...": "a long benchmark for another host",
    "srun ...": "it needs Slurm",
    "torchrun --nproc-per-node 8 --no-python all_reduce_test ...": (
        "it needs torch; test_hosts.py runs that program under torchrun"
    ),
    "torchrun --nproc-per-node 2 examples/generate.py ...": (
        "it needs torch and downloads a model; `make test-python` tests the example"
    ),
    "RANKFOLD_TRANSPORT=rdma mpirun ...": "it needs RDMA devices; `make test-rdma` tests that transport",
}

# Maps a pattern to text that is appended to a matching command, to shorten it or to use the variable that it
# sets. Nothing is ever removed from a command.
ONE_ITERATION = "-n 1 -w 0"
COMMAND_SUFFIXES = {
    r"\b(\w+_test|\w+_perf|rankfold bench) ": ONE_ITERATION,
    r"rankfold tune ": "-e 64 -n 1",
    r"rankfold status --watch": "--count 1 --interval 0.01",
    r"^(RANKFOLD|HCCL)_\w+=\S+$": f"all_reduce_test -p 2 -b 8 -e 8 {ONE_ITERATION}",
    r"^NCCL_\w+=\S+$": f"all_reduce_perf -g 2 -b 8 -e 8 {ONE_ITERATION}",
    r"^export RANKFOLD_": f"&& all_reduce_test -p 2 -b 8 -e 8 {ONE_ITERATION}",
}

# These commands may exit with 1 because of the test host or of concurrent tests' jobs. Maps a pattern for the
# command to a pattern for the output which shows that it ran.
EXPECTED_OUTPUTS = {
    "rankfold doctor": r"\d+ ranks? .*checked",
    "rankfold status": r"\d+ job",
    "rankfold report .*doctor.json": r"report\.html",
}

NCCL_FLAGS = '-I"$HOME/rankfold/lib/rankfold/nccl/include" -L"$HOME/rankfold/lib/rankfold/nccl/lib" -lnccl'
BENCH_COMMAND = f"rankfold bench -p 2 -b 8K -e 64K -f 2 {ONE_ITERATION} --no-limit --json"
# Maps a file that a command reads, and that no earlier command writes, to a command that creates it.
INPUT_FILES = {
    "app.c": "cp $HOME/example.c app.c",
    "app.cc": "cp $HOME/example.cpp app.cc",
    "./train": "cc $HOME/example.c -o train $(pkg-config --cflags --libs rankfold)",
    "client.c": "cp $HOME/tests/nccl_program.c client.c",
    "client.cc": "cp $HOME/tests/profiled.c client.cc",
    "./built_for_nccl": f"cc $HOME/tests/nccl_program.c -o built_for_nccl {NCCL_FLAGS}",
    "bench.json": f"{BENCH_COMMAND} bench.json",
    "before.json": f"{BENCH_COMMAND} before.json",
    "after.json": "cp before.json after.json",  # A second run could count as a regression.
    "doctor.json": "rankfold doctor --json >doctor.json || test -s doctor.json",
    "pasted.txt": "cp $HOME/tests/pasted/hccl.txt pasted.txt",
}


def parse_commands(text):
    commands, language = [], None
    for line in text.replace("\\\n", "").splitlines():
        if line.lstrip().startswith("```"):
            language = line.strip("` ") if language is None else None
        elif line.startswith(("    ", "\t")) if language is None else language in ("", "sh", "bash", "shell"):
            commands.append(re.sub(r"(^|\s)#.*", "", line).strip())
    return [command for command in commands if command]


def is_skipped(command):
    return command in SKIPPED_COMMANDS or any(
        entry.endswith("...") and command.startswith(entry.removesuffix("...")) for entry in SKIPPED_COMMANDS
    )


def get_runnable_commands(page):
    return [command for command in parse_commands(read_page(page)) if not is_skipped(command)]


def find_by_pattern(table, command):
    """Returns the value of the first key of `table` that matches `command` as a regular expression, or ""."""
    return next((value for pattern, value in table.items() if re.search(pattern, command)), "")


def make_mpirun_setup(testbed, home, command):
    """Returns shell lines that make `mpirun` the MPI implementation whose flags `command` uses."""
    kind = "openmpi" if re.search(r" (--hostfile|-x) ", command) else "mpich"
    *flags, _, hostfile, _, _ = testbed.make_launcher_command(kind, [8, 8])
    if "hostfile" not in command:
        flags = flags[:1] if kind == "mpich" else [*flags, "--oversubscribe"]
    (home / kind).mkdir(exist_ok=True)
    name = "hosts" if "hostfile" in command else "local"
    (home / kind / name).write_text(f'#!/bin/sh\nexec {shlex.join(flags)} "$@"\n')
    (home / kind / name).chmod(0o755)
    shutil.copy(hostfile, home / kind)
    return [f"ln -sf $HOME/{kind}/{name} $HOME/bin/mpirun", f"cp $HOME/{kind}/hostfile ."]


@pytest.fixture(scope="module")
def testbed():
    with Testbed(2) as testbed:
        yield testbed


@pytest.fixture
def home(prefix, tmp_path):
    """A home directory with Rankfold installed as in the README, and the sources that INPUT_FILES uses."""
    (tmp_path / "rankfold").symlink_to(prefix)
    (tmp_path / "tests").symlink_to(ROOT / "tests/cli")
    tutorial = read_page("docs/getting-started/first-program.md")
    for language, source in re.findall(r"```(c|cpp)\n(.*?)```", tutorial, re.S):
        (tmp_path / f"example.{language}").write_text(source)
    (tmp_path / "bin").mkdir()
    (tmp_path / "work").mkdir()
    return tmp_path


@pytest.mark.parametrize("page", [page for page in USER_PAGES if get_runnable_commands(page)])
def test_commands_succeed_in_one_shell(testbed, home, page):
    commands = get_runnable_commands(page)
    script = ["set -e", "cd $HOME/work", "source $HOME/rankfold/set_env.sh", "PATH=$HOME/bin:$PATH"]
    for index, command in enumerate(commands):
        script += [
            f"test -e {word} || {{ {INPUT_FILES[word]}; }}" for word in command.split() if word in INPUT_FILES
        ]
        if "mpirun" in command:
            script += make_mpirun_setup(testbed, home, command)
        suffix = find_by_pattern(COMMAND_SUFFIXES, command)
        script += [
            f"status=0; {{ {command} {suffix}; }} >$HOME/{index}.log 2>&1 || status=$?",
            f"echo $status >$HOME/{index}.status",
        ]
    result = testbed.run(["bash", "-c", "\n".join(script)], {"HOME": str(home)})
    assert result.returncode == 0, result.stdout + result.stderr
    for index, command in enumerate(commands):
        status, output = int((home / f"{index}.status").read_text()), (home / f"{index}.log").read_text()
        expected = find_by_pattern(EXPECTED_OUTPUTS, command)
        succeeded = status in (0, 1) and re.search(expected, output) if expected else status == 0
        assert succeeded, (
            f"`{command}` exited with {status}. Fix it, or add to INPUT_FILES or SKIPPED_COMMANDS.\n{output}"
        )


def test_parse_commands_reads_indented_and_fenced_blocks():
    page = "Prose.\n\n    a  # b\n    c \\\n  d\n\n```sh\ne\n```\n```c\n    f\n```\n```\ng\n```\n"
    assert [command.split() for command in parse_commands(page)] == [["a"], ["c", "d"], ["e"], ["g"]]
    assert is_skipped("make test") and not is_skipped("make test something")


def test_inline_commands_use_existing_flags_and_make_targets(run):
    """Commands in inline code are often fragments, so they are checked instead of run."""
    text = "\n".join(map(read_page, ALL_PAGES))
    help_texts = {}
    for name, arguments in re.findall(r"`rankfold ([a-z]+)([^`\n]*)`", text):
        if name not in help_texts:
            help_texts[name] = run(f"rankfold {name} --help").stdout
        assert f"Usage: rankfold {name}" in help_texts[name]
        for flag in re.findall(r" (--?[a-z][\w-]*)", arguments):
            assert re.search(rf"[ ,]{flag}[ ,\n]", help_texts[name]), f"rankfold {name} has no {flag}"
    targets = re.search(r"^\.PHONY:(.*)", read_page("Makefile").replace("\\\n", ""), re.M)[1].split()
    assert set(re.findall(r"(?:`|^    )make ([a-z][\w-]*)", text, re.M)) <= set(targets)


# ---- Links ----

SOURCE_DIRECTORIES = [
    "bench",
    "docs",
    "examples",
    "frontends",
    "include",
    "python",
    "scripts",
    "src",
    "tests",
    "tools",
]


def remove_fenced_blocks(text):
    return re.sub(r"```.*?```", "", text, flags=re.S)


def parse_anchors(text):
    """Returns the anchors that GitHub generates for the headings of a Markdown page."""
    headings = re.findall(r"^#+ (.*)", remove_fenced_blocks(text), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def parse_relative_links(text):
    links = re.findall(r"\]\(([^)\s]+)\)", remove_fenced_blocks(text))
    return [link for link in links if not re.match(r"\w+:", link)]


def find_broken_links(page_path):
    broken_links = []
    for link in parse_relative_links(page_path.read_text()):
        file_name, _, anchor = link.partition("#")
        target = page_path.parent / file_name if file_name else page_path
        if not target.exists() or (anchor and anchor not in parse_anchors(target.read_text())):
            broken_links.append(link)
    return broken_links


def test_relative_links_resolve():
    assert {page: links for page in ALL_PAGES if (links := find_broken_links(ROOT / page))} == {}


def test_find_broken_links_reports_missing_files_and_anchors(tmp_path):
    (tmp_path / "other.md").write_text("# The `*_test` programs\n\n```sh\n# comment\n```\n")
    valid_links = ["other.md", "other.md#the-_test-programs", "#title", "https://example.invalid/page.md"]
    broken_links = ["missing.md", "other.md#comment", "#missing"]
    (tmp_path / "page.md").write_text(
        "# Title\n" + " ".join(f"[text]({link})" for link in valid_links + broken_links)
    )
    assert find_broken_links(tmp_path / "page.md") == broken_links


def test_readme_links_to_every_page():
    linked_files = {link.partition("#")[0] for link in parse_relative_links(read_page("README.md"))}
    assert set(DOCS_PAGES) - linked_files == set()


def test_source_paths_in_inline_code_exist():
    text = "\n".join(map(read_page, ALL_PAGES))
    paths = re.findall(rf"`((?:{'|'.join(SOURCE_DIRECTORIES)})/[\w./-]*)[` ]", text)
    assert paths
    assert {path for path in paths if not (ROOT / path).exists()} == set()


def test_pages_cited_in_sources_exist():
    """The fixtures are excluded, because they are unmodified files of earlier releases."""
    cited_pages = {
        page
        for directory in SOURCE_DIRECTORIES
        for path in (ROOT / directory).rglob("*")
        if path.suffix in (".c", ".cc", ".h", ".hpp", ".py", ".sh")
        and "fixtures" not in path.relative_to(ROOT).parts
        for page in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text())
    }
    assert cited_pages
    assert cited_pages - set(DOCS_PAGES) == set()


# ---- The C API reference ----

C_REFERENCE = read_page("docs/reference/c-api.md")
C_REFERENCE_ROWS = [
    line.strip("| ").split(" | ") for line in C_REFERENCE.splitlines() if line.startswith("| `")
]
C_HEADERS = re.sub(
    r"/\*.*?\*/",
    "",
    "".join(path.read_text() for path in (ROOT / "include/rankfold").glob("*.h")),
    flags=re.S,
)


def parse_documented_functions():
    """Maps the name of each function in the reference to its return type and its parameter names."""
    return {
        name: (return_type.strip() or "rankfold_status", re.findall(r"\w+", parameters))
        for row in C_REFERENCE_ROWS
        for return_type, name, parameters in re.findall(r"`([\w* ]+ )?(rankfold_\w+)\((.*?)\)`", row[0])
    }


def parse_declared_name(declaration):
    """Returns the name in the C declaration of a parameter or a struct field."""
    return re.findall(r"\w+", re.sub(r"\[\d+\]|\)\(void\*?\)", "", declaration))[-1]


def test_reference_lists_the_exported_functions(prefix):
    command = ["nm", "-Dj", "--defined-only", prefix / "lib/librankfold.so"]
    exported = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert set(parse_documented_functions()) == set(exported)


def test_reference_has_the_declared_return_types_and_parameters():
    declarations = re.findall(r"^RANKFOLD_API (.*?) (\w+)\(([^;]*)\);", C_HEADERS, re.M)
    declared = {
        name: (return_type, [parse_declared_name(part) for part in parameters.split(",") if part != "void"])
        for return_type, name, parameters in declarations
    }
    assert parse_documented_functions() == declared


def test_reference_has_the_enumerator_values():
    documented = {}
    for row in C_REFERENCE_ROWS:
        if row[0].startswith("`RANKFOLD_"):
            documented.update(zip(re.findall(r"\w+", row[0]), row[1].split(", "), strict=True))
    assert documented == dict(re.findall(r"(RANKFOLD_\w+) = (\d+)", C_HEADERS))


def test_reference_has_the_struct_fields():
    structs = re.findall(r"typedef struct (\w+) \{(.*?)\}", C_HEADERS, re.S)
    assert structs
    descriptions = {row[0].strip("`"): row[-1] for row in C_REFERENCE_ROWS}
    for name, body in structs:
        fields = [parse_declared_name(field) for field in body.split(";")[:-1]]
        assert re.findall(r"`(\w+)`", descriptions[name]) == fields


def test_reference_and_headers_have_the_same_identifiers():
    def parse_identifiers(text):
        return set(re.findall(r"\b(?:rankfold|RANKFOLD)_\w+", text))

    internal_macros = {"RANKFOLD_API", "RANKFOLD_ENUM_BASE", *re.findall(r"#ifndef (\w+)", C_HEADERS)}
    settings = set(re.findall(r"^\| `(RANKFOLD_\w+)`", read_page("docs/reference/settings.md"), re.M))
    assert parse_identifiers(C_REFERENCE) - settings == parse_identifiers(C_HEADERS) - internal_macros
