import re
import subprocess
import sys

import pytest

EXAMPLE_OUTPUT = [f"rank {rank}: 6 10 14 ..." for rank in range(4)]


def assert_succeeded(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_example_builds_with_pkg_config(run, root):
    command = f"eval cc -Werror '{root}/examples/all_reduce.c' $(pkg-config --cflags --libs rankfold)"
    command += " && ./a.out"
    assert sorted(assert_succeeded(run(command)).splitlines()) == EXAMPLE_OUTPUT


def test_example_builds_with_cmake(run, root, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(user C)\nfind_package(Rankfold 0.1 REQUIRED)\n"
        f'add_executable(user "{root}/examples/all_reduce.c")\n'
        "target_link_libraries(user Rankfold::rankfold)\n"
    )
    assert_succeeded(run("cmake -G Ninja -B out && cmake --build out"))
    assert sorted(assert_succeeded(run("out/user")).splitlines()) == EXAMPLE_OUTPUT


def test_ops_client_builds_with_cmake(run, prefix, tmp_path):
    (tmp_path / "user.cc").write_text(
        "#include <rankfold/ops.hpp>\nint main() {\n"
        "  float x[]{1, 2}, weight[]{3, 4}, y = 0;\n  rankfold::ops::Stream stream;\n"
        "  rankfold::ops::linear().execute({{x, {RANKFOLD_FP32, {2}}}, {weight, {RANKFOLD_FP32, {1, 2}}}},\n"
        "                                  {{&y, {RANKFOLD_FP32, {1}}}}, stream);\n"
        "  stream.synchronize();\n  return y != 11;\n}\n"
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(user CXX)\nfind_package(Rankfold REQUIRED)\n"
        "add_executable(user user.cc)\ntarget_link_libraries(user Rankfold::ops)\n"
    )
    assert_succeeded(run("cmake -G Ninja -B out && cmake --build out && out/user"))
    assert assert_succeeded(run('echo "$ATB_HOME_PATH"')).strip() == str(prefix)


def test_vendor_libraries_are_shadowed_only_on_request(run, prefix):
    assert "hccl" not in assert_succeeded(run('echo "$LD_LIBRARY_PATH $ASCEND_DIR"')).replace(str(prefix), "")
    assert not list((prefix / "lib").glob("libhccl*"))
    assert assert_succeeded(run("echo $ASCEND_DIR", "--hccl")).strip() == str(prefix / "lib/rankfold/hccl")


@pytest.mark.parametrize("compiler", ["g++ -x c++ -std=c++11", "gcc -std=c99"])
@pytest.mark.parametrize("runtime", ["acl_rt", "ascendcl"])
def test_every_declared_hccl_function_links(run, prefix, tmp_path, compiler, runtime):
    headers = "".join(path.read_text() for path in (prefix / "lib/rankfold/hccl/include").rglob("*.h"))
    names = set(re.findall(r"\b((?:Hccl|acl)\w+)\(", headers))
    assert len(names) > 80
    (tmp_path / "client.c").write_text(
        "#include <acl/acl_prof.h>\n#include <hccl/hccl.h>\ntypedef void (*any)(void);\n"
        f"any all[] = {{{', '.join(f'(any){name}' for name in names)}}};\n"
        "int main(void) { return aclInit(0) != ACL_SUCCESS || aclFinalize() != ACL_SUCCESS; }\n"
    )
    flags = f'-I"$ASCEND_DIR/include" -L"$ASCEND_DIR/lib64" -lhccl -l{runtime} -lmsprofiler -Wl,-z,now'
    assert_succeeded(
        run(f"{compiler} -Wall -Wextra -Wpedantic -Werror client.c {flags} && ./a.out", "--hccl")
    )


@pytest.mark.parametrize(
    ("library", "api"),
    [
        ("librankfold.so", "rankfold_"),
        ("librankfold_ops.so", r"(\w+ (name )?for )?rankfold::ops::"),
        ("rankfold/hccl/lib64/libhccl.so", "Hccl"),
        (
            "rankfold/hccl/lib64/libacl_rt.so",
            "acl|rankfold::acl::",
        ),  # libhccl and libmsprofiler use rankfold::acl.
        ("rankfold/hccl/lib64/libmsprofiler.so", "aclprof"),
        ("rankfold/nccl/lib/libnccl.so", "p?nccl"),
    ],
)
def test_each_library_exports_only_its_api(run, prefix, library, api):
    names = assert_succeeded(run(f'nm -DCj --defined-only "{prefix}/lib/{library}"')).splitlines()
    assert names
    assert [name for name in names if not re.match(api, name)] == []


def test_all_libraries_can_be_dlopened_in_one_process(run, prefix):
    libraries = {path.resolve() for path in (prefix / "lib").rglob("lib*.so*")}
    assert len(libraries) == 6
    load = "import ctypes, sys; [ctypes.CDLL(path) for path in sys.argv[1:]]"
    subprocess.run([sys.executable, "-c", load, *libraries], check=True)
    # Their initial-exec TLS comes from glibc's static TLS surplus, which all dlopened libraries share.
    outputs = [assert_succeeded(run(f'readelf -ldW "{library}"')) for library in libraries]
    headers = "".join(output for output in outputs if "STATIC_TLS" in output)
    assert 0 < sum(int(line.split()[5], 16) for line in headers.splitlines() if " TLS " in line) <= 700
    # Another library's TLS variable cannot be moved to static TLS once the process has accessed it.
    relocations = "".join(assert_succeeded(run(f'readelf -rW "{library}"')) for library in libraries)
    assert [line for line in relocations.splitlines() if re.search(r"_(TPOFF|TLS_TPREL).*@", line)] == []
