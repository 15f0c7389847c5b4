import json


def test_values_sources_typos_and_errors(run):
    result = run("rankfold env", HCCL_BUFFSIZE=" 64 ", HCCL_BUFSIZE="1", RANKFOLD_EXEC_TIMEOUT="soon")
    assert result.returncode == 1
    assert "RANKFOLD_BUFFSIZE=64  (HCCL_BUFFSIZE)" in result.stdout
    assert "HCCL_BUFSIZE is ignored; did you mean HCCL_BUFFSIZE?" in result.stdout
    assert 'error: RANKFOLD_EXEC_TIMEOUT="soon"' in result.stdout


def test_native_dialect_ignores_vendor_tuning_variables(run):
    settings = json.loads(run("rankfold env --native --json", HCCL_BUFFSIZE="64").stdout)["settings"]
    assert [row["value"] for row in settings if row["name"] == "RANKFOLD_BUFFSIZE"] == ["200"]
    assert run("rankfold bench -b 8 -e 8", HCCL_BUFFSIZE="many").returncode == 0
    assert "HCCL_BUFFSIZE" in run("all_reduce_test -b 8 -e 8", HCCL_BUFFSIZE="many").stderr


def test_settings_reference_contains_the_current_table(run, root):
    assert run("rankfold env --markdown").stdout in (root / "docs/reference/settings.md").read_text()
