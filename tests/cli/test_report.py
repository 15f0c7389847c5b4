"""`rankfold report`, and the input formats it shares with `compare`. The values in pasted/ are synthetic."""

import html
import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

PASTED_DIRECTORY = Path(__file__).with_name("pasted")
TEXTS = {name: (PASTED_DIRECTORY / f"{name}.txt").read_text() for name in ("hccl", "nccl")}
TIMES = {
    "hccl": [512, 640, 1280, 8192, 55924.05],
    "nccl": [20.48, 25.6, 32.77, 40.96, 131.1, 163.8, 2097.2, 2621.4],
}
LOG = "node-a:4100:4100 [0] NCCL WARN NET/IB : 3 retries of 7"


@pytest.fixture
def read_report(run, tmp_path):
    def read_report(text, flags="", status=0):
        (tmp_path / "in.txt").write_text(text)
        result = run(f"rankfold report --json in.txt {flags}")
        assert result.returncode == status, result.stderr
        return json.loads(result.stdout)["runs"]

    return read_report


def get_mean_times(run):
    return [row["time_us"]["mean"] for row in run["results"]]


def map_lines(transform):
    return lambda text: "".join(transform(line) + "\n" for line in text.splitlines())


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\0\r\n"),
        map_lines(lambda line: " ".join(line.split())),
        map_lines(lambda line: "> " + line.replace(" ", "\u00a0")),
        map_lines(lambda line: "[1,0]<stdout>:" + line.lstrip()),
        map_lines(lambda line: f"2026-03-04 10:11:12,345 INFO 0: \x1b[32m{line}\x1b[0m"),
        map_lines(lambda line: f"{line}\n{LOG}\n[WARNING] HCCL(4100,all_reduce):retry 2 of 5"),
    ],
    ids=["plain", "windows", "collapsed", "chat", "tagged", "logged", "warnings"],
)
def test_text_output_is_parsed(read_report, name, transform):
    (run,) = read_report(transform(TEXTS[name]))
    assert (run["test"], run["ranks"], run["iterations"]) == ("all_reduce", 16 if name == "hccl" else 4, 20)
    assert (get_mean_times(run), run["findings"]) == (TIMES[name], [])
    assert {row["check"] for row in run["results"]} == {"success"}


def test_interleaved_log_lines_and_layout_without_root_column(read_report):
    interleaved = (
        TEXTS["nccl"].replace("-1    32.77", f"-1{LOG}\n    32.77").replace("0    163.8", f"0{LOG}\n 163.8")
    )
    assert get_mean_times(read_report(interleaved)[0]) == TIMES["nccl"]
    older = TEXTS["nccl"].replace("    root", "").replace("      -1", "").replace("      0", "  2e-07")
    assert get_mean_times(read_report(older)[0]) == TIMES["nccl"]


def test_multiple_tables_and_malformed_row(read_report):
    first, second = read_report(
        TEXTS["hccl"].replace("| 0.40960              | success", "| 0.4") + TEXTS["nccl"]
    )
    assert (get_mean_times(first), get_mean_times(second)) == ([512, 640, 8192, 55924.05], TIMES["nccl"])
    assert [(finding["check"], finding["evidence"]) for finding in first["findings"]] == [("input", "line 6")]


@pytest.mark.parametrize(
    ("text", "failed"),
    [
        (
            TEXTS["hccl"] + "local rank_id 9, check result failed, 65536 | 641.00 | 0.10224 | failed\n",
            [65536],
        ),
        (TEXTS["nccl"].replace("9.60      0", "9.60     12"), [1048576]),
        (TEXTS["nccl"] + "node-b: Test NCCL failure common.cu:1 'remote process exited'\n", []),
    ],
    ids=["another rank", "wrong elements", "call"],
)
def test_failure_in_text_output_is_a_fault(read_report, text, failed):
    (run,) = read_report(text, status=1)
    assert [row["bytes"] for row in run["results"] if row["check"] == "failed"] == failed


@pytest.mark.parametrize(
    ("name", "rate", "share", "severity"),
    [("hccl", "30GB/s", 0.6 * 2 * 15 / 16 / 30, "warning"), ("nccl", "200Gbit", 19.2 / 25, "ok")],
)
def test_link_rate_sets_the_share_of_limit(read_report, name, rate, share, severity):
    (run,) = read_report(TEXTS[name], f"--link-rate {rate}")
    assert run["results"][-1]["share_of_limit"] == pytest.approx(share, rel=1e-3)
    assert [finding["severity"] for finding in run["findings"]] == [severity]


def test_flags_supply_missing_test_name_and_rank_count(read_report):
    rows = "".join(TEXTS["hccl"].splitlines(keepends=True)[3:])
    (run,) = read_report(rows, "--link-rate 1GB/s --test all_gather --ranks 4")
    assert run["results"][-1]["share_of_limit"] == pytest.approx(0.45)


def test_bench_text_and_json_round_trip(run, read_report):
    for program in ("rankfold bench reduce -p 2", "reduce_perf -g 2"):
        table = run(f"{program} -b 1M -e 2M -f 2 -n 2 --json out.json").stdout
        report = run("rankfold report --json out.json").stdout
        ((from_text,), (from_json,)) = read_report(table), read_report(report)
        assert (
            (from_text["test"], from_text["ranks"])
            == (from_json["test"], from_json["ranks"])
            == ("reduce", 2)
        )
        assert get_mean_times(from_text) == pytest.approx(get_mean_times(from_json), rel=1e-3)


BENCH = '{"format": "rankfold-bench", "version": %s, "results": [%s]}'


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("rankfold report gone", "cannot read gone: No such file"),
        ("echo hello | rankfold report -", "the file has no results"),
        ("iconv -t utf-16 HCCL | rankfold report -", "save it as UTF-8"),
        ("yes '' | head -1000001 | rankfold report -", "more than 1000000 lines"),
        ("rankfold report /dev/zero", "larger than 64 MiB"),
        ("yes '8 | 1 | 1 | success' | head -100001 | rankfold report -", "more than 100000 results"),
        ("rankfold report $(yes HCCL | head -201)", "above 200 runs"),
        ("yes '{\"a\":' | head -99 | rankfold report -", "nested more than 32 deep"),
        (f"echo '{BENCH % (3, '')}' | rankfold report -", "reads up to version 2"),
        (f"echo '{BENCH % (2, '{}')}' | rankfold report -", "results[0].bytes must be an integer"),
        (
            f"printf '{BENCH % (2, '%s{}')}' \"$(yes {{}}, | head -200000)\" | rankfold report -",
            "at most 100000",
        ),
        ("tail -3 HCCL | rankfold report - --link-rate 1GB/s", "add --test NAME and --ranks N"),
        ("rankfold report HCCL --link-rate 30", "needs a number and a unit"),
        ("cp HCCL a && rankfold report a -o a", "is also an input"),
    ],
)
def test_invalid_input_is_reported(run, tmp_path, command, expected_message):
    (tmp_path / "HCCL").write_text(TEXTS["hccl"])
    result = run(command)
    assert result.returncode in (2, 255)
    assert expected_message in result.stderr
    assert not (tmp_path / "report.html").exists()


# Appended to a copy of the page, it replaces the body with a JSON description of the rendered charts.
INSPECTOR_SCRIPT = """<script>setTimeout(() => {
  const charts = Object.values(Chart.instances).map((chart) => ({
    curves: chart.data.datasets.map((curve) => [curve.label, curve.data.map((point) => point.y)]),
    isPainted: chart.ctx.getImageData(0, 0, chart.canvas.width, chart.canvas.height).data.some(Boolean),
  }));
  const cells = [...document.querySelector(".heat").querySelectorAll("td[title]")];
  document.body.textContent = JSON.stringify({
    charts, title: document.title, text: document.body.innerText, images: document.images.length,
    cells: cells.map((cell) => [cell.title, cell.style.backgroundColor]),
  });
})</script>"""


def test_page_renders_in_chromium(run, tmp_path):
    unsafe_text = "</script><img src=x onerror=alert(1)><!-- REPORT_DATA \x1b[2J"
    pairs = [(a, b) for a in range(3) for b in range(3) if a != b]
    diagnosis = {
        "format": "rankfold-doctor",
        "version": 1,
        "ranks": [{"rank": rank, "host": f"<img>{rank}"} for rank in range(3)],
        "pairs": [{"from": a, "to": b, "latency_us": 9, "gb_per_s": 1 if a == 2 else 8} for a, b in pairs],
        "findings": [{"check": "mtu", "severity": "fault", "summary": unsafe_text, "fix": "ip link <img>"}],
    }
    (tmp_path / "doctor.json").write_text(json.dumps(diagnosis))
    files = f"{shlex.quote(str(PASTED_DIRECTORY))}/*.txt doctor.json"
    result = run(f"rankfold report {files} --link-rate 30GB/s --title {shlex.quote(unsafe_text)}")
    assert (result.returncode, "\x1b" in result.stdout) == (1, False)

    (tmp_path / "copy.html").write_text((tmp_path / "report.html").read_text() + INSPECTOR_SCRIPT)
    flags = f"--headless --no-sandbox --disable-gpu --user-data-dir={tmp_path}/profile --dump-dom"
    command = ["chromium", *flags.split(), "--virtual-time-budget=5000", tmp_path / "copy.html"]
    page = subprocess.run(command, capture_output=True, text=True, check=True, timeout=200).stdout
    observed = json.loads(html.unescape(re.search(r"<body>(.*)</body>", page, re.DOTALL)[1]))

    assert [chart["isPainted"] for chart in observed["charts"]] == [True, True]
    latency, bandwidth = (dict(chart["curves"]) for chart in observed["charts"])
    assert (latency["hccl"], latency["nccl: float sum in place"]) == (TIMES["hccl"], TIMES["nccl"][1::2])
    assert bandwidth["hccl: limit"] == pytest.approx([16] * 5)
    highlighted = [title for title, color in observed["cells"] if color == "rgb(200, 50, 30)"]
    assert highlighted == ["from 2: <img>2 to 0: <img>0: 1", "from 2: <img>2 to 1: <img>1: 1"]
    assert (observed["title"], observed["images"]) == (unsafe_text.replace("\x1b", ""), 0)
    for text in ("1 fault(s), 1 warning(s)", "ip link <img>", "only 4% of the limit", "(MIT licence)"):
        assert text in observed["text"]
