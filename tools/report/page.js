// Draws a rankfold-report document. Its strings are inserted only as text nodes, attributes and canvas text.
"use strict";

const COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#555555"];
const SEVERITIES = ["fault", "warning", "note", "ok"];
const MAX_HEAT_CELLS = 64;
const MAX_LABELED_CELLS = 12;
const JITTER_US = 50;  // Added to latencies before coloring, so that scheduler noise is not highlighted.

function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat(2)) if (child) node.append(child);
  return node;
}

function groupBy(items, getKey) {
  const groups = new Map();
  for (const item of items) {
    const key = getKey(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups];
}

const formatNumber = (value) => (value === undefined ? "" : String(Number(value.toPrecision(value < 1000 ? 3 : 4))));
const formatPercent = (share) => (share === undefined ? "" : `${Math.round(share * 100)}%`);

function formatSize(bytes) {
  const power = Math.max(0, Math.min(4, Math.floor(Math.log2(bytes) / 10)));
  return `${formatNumber(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function formatTime(microseconds) {
  if (microseconds >= 1e6) return `${formatNumber(microseconds / 1e6)} s`;
  return microseconds >= 1e3 ? `${formatNumber(microseconds / 1e3)} ms` : `${formatNumber(microseconds)} \u00b5s`;
}

// Omits columns that are empty in every row.
function createTable(columns, rows) {
  const cells = rows.map((row) => columns.map(([, getValue]) => String(getValue(row) ?? "")));
  const used = [...columns.keys()].filter((index) => cells.some((row) => row[index] !== ""));
  const line = (tag, texts) => createElement("tr", {}, used.map((index) => createElement(tag, {}, texts[index])));
  const lines = [line("th", columns.map(([heading]) => heading)), ...cells.map((row) => line("td", row))];
  return createElement("div", { className: "scrolls" }, createElement("table", { className: "figures" }, lines));
}

// ---- Findings ----

function createFindingLine(finding) {
  const source = [finding.run, finding.host, finding.check].filter(Boolean).join(", ");
  const body = createElement("div", {},
    createElement("strong", {}, finding.summary), createElement("span", { className: "quiet" }, ` (${source})`),
    createElement("div", {}, finding.evidence, finding.fix && [" ", createElement("code", {}, finding.fix)]));
  return createElement("div", { className: "finding" },
    createElement("span", { className: `badge ${finding.severity}` }, finding.severity), body);
}

function createFindingsSection(runs) {
  const all = runs.flatMap((run) => run.findings.map((finding) => ({ ...finding, run: run.name })));
  all.sort((a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity));
  const count = (severity) => all.filter((finding) => finding.severity === severity).length;
  const isShown = (finding) => finding.severity !== "ok" || finding.check === "share";
  const passed = all.filter((finding) => !isShown(finding));
  return createElement("section", { id: "findings" },
    createElement("h2", {}, `${count("fault")} fault(s), ${count("warning")} warning(s)`),
    all.filter(isShown).map(createFindingLine),
    passed.length > 0 && createElement("details", {},
      createElement("summary", {}, `${passed.length} check(s) passed`), passed.map(createFindingLine)));
}

// ---- Curves ----

function formatVariant(row) {
  const placement = row.in_place === undefined ? "" : row.in_place ? "in place" : "out of place";
  return [row.datatype, row.op, row.root === undefined ? "" : `root ${row.root}`, placement].filter(Boolean).join(" ");
}

function getSeries(run) {
  const groups = groupBy(run.results, formatVariant);
  return groups.map(([variant, rows], index) => ({
    label: groups.length > 1 ? `${run.name}: ${variant}` : run.name,
    rows: rows.filter((row) => row.bytes > 0).sort((a, b) => a.bytes - b.bytes),
    run,
    index,
  }));
}

function getDatasets(series, getMeasured, getLimit) {
  // With more series than colors, only each run's first two are initially visible.
  const isHidden = (entry) => series.length > COLORS.length && entry.index > 1;
  const points = (rows, getValue) => rows.map((row) => ({ x: row.bytes, y: getValue(row), row }));
  return series.flatMap((entry, index) => {
    const color = COLORS[index % COLORS.length];
    const style = { borderColor: color, backgroundColor: color, hidden: isHidden(entry) };
    const selectByCheck = (ifFailed, ifPassed) => entry.rows.map((row) => (row.check === "failed" ? ifFailed : ifPassed));
    const curve = {
      ...style, label: entry.label, data: points(entry.rows, getMeasured), borderWidth: 2,
      pointStyle: selectByCheck("crossRot", "circle"), pointRadius: selectByCheck(8, 2.5), pointBorderColor: selectByCheck("#b3261e", color),
    };
    const limited = entry.index === 0 ? entry.rows.filter((row) => row.limit_us > 0) : [];
    const limit = {
      ...style, label: `${entry.run.name}: limit`, data: points(limited, getLimit), isLimit: true,
      borderWidth: 1.5, borderDash: [6, 4], pointRadius: 0,
    };
    return limited.length > 0 ? [curve, limit] : [curve];
  });
}

// At most about 8 ticks, each at a power of `base`.
function makePowerTicks(base) {
  return (axis) => {
    const [first, last] = [axis.min, axis.max].map((end) => Math.log(end) / Math.log(base));
    const step = Math.max(1, Math.ceil((last - first) / 8));
    const ticks = [];
    for (let power = Math.ceil(first - 1e-9); power <= last + 1e-9; power += step) ticks.push({ value: base ** power });
    axis.ticks = ticks.length > 1 ? ticks : [{ value: axis.min }, { value: axis.max }];
  };
}

function createChart(caption, datasets, yAxis, formatValue) {
  const canvas = createElement("canvas", { role: "img", ariaLabel: caption });
  const describe = ({ dataset, raw }) => {
    const { row } = raw;
    const details = [row.share_of_limit !== undefined && `${formatPercent(row.share_of_limit)} of the limit`, row.algorithm,
                  row.check === "failed" && "wrong results"];
    return `${dataset.label}: ${[formatValue(raw.y), ...(dataset.isLimit ? [] : details)].filter(Boolean).join(", ")}`;
  };
  const options = {
    animation: false,
    maintainAspectRatio: false,
    interaction: { mode: "nearest", intersect: false },
    scales: {
      x: { type: "logarithmic", bounds: "data", afterBuildTicks: makePowerTicks(2), ticks: { callback: formatSize } },
      y: yAxis,
    },
    plugins: {
      legend: { position: "bottom", maxHeight: 90, labels: { boxWidth: 24, boxHeight: 0 } },
      tooltip: { callbacks: { title: ([item]) => formatSize(item.raw.x), label: describe } },
    },
  };
  // Chart.js measures the canvas, so it must be in the page first.
  queueMicrotask(() => new Chart(canvas, { type: "line", data: { datasets }, options }));
  return createElement("figure", {}, createElement("figcaption", {}, caption), createElement("div", { className: "chart" }, canvas));
}

const ROW_COLUMNS = [
  ["Bytes", (row) => row.bytes],
  ["Count", (row) => row.count],
  ["Variant", formatVariant],
  ...["mean", "min", "p50", "p90", "p99", "max"].map((key) => [`${key} (\u00b5s)`, (row) => formatNumber(row.time_us[key])]),
  ["GB/s", (row) => formatNumber(row.alg_bandwidth_gb_per_s)],
  ["Bus GB/s", (row) => formatNumber(row.bus_bandwidth_gb_per_s)],
  ["Of limit", (row) => formatPercent(row.share_of_limit)],
  ["Sent bytes", (row) => row.sent_bytes],
  ["Algorithm", (row) => row.algorithm],
  ["Slowest rank", (row) => row.slowest_rank],
  ["Check", (row) => row.check],
];

function createTestSection([test, runs]) {
  const series = runs.flatMap(getSeries);
  const times = getDatasets(series, (row) => row.time_us.mean, (row) => row.limit_us);
  const rates = getDatasets(series, (row) => row.alg_bandwidth_gb_per_s, (row) => row.bytes / row.limit_us / 1e3);
  const timeAxis = { type: "logarithmic", afterBuildTicks: makePowerTicks(10), ticks: { callback: formatTime } };
  return createElement("section", {},
    createElement("h2", {}, test),
    createElement("div", { className: "side-by-side" },
      createChart("Time per call", times, timeAxis, formatTime),
      createChart("Algorithm bandwidth (GB/s)", rates, { beginAtZero: true }, (rate) => `${formatNumber(rate)} GB/s`)),
    runs.map((run) => createElement("details", {},
      createElement("summary", {}, `Results of ${run.name}`), createTable(ROW_COLUMNS, run.results))));
}

// ---- Pairs ----

// Above MAX_HEAT_CELLS ranks, each cell covers several ranks and shows their slowest pair.
function createHeatMap(run, caption, key, isHigherBetter) {
  const pairs = run.pairs.filter((pair) => pair[key] !== undefined);
  if (pairs.length === 0) return null;
  const ranks = [...new Set(run.pairs.flatMap((pair) => [pair.from, pair.to]))].sort((a, b) => a - b);
  const perCell = Math.ceil(ranks.length / MAX_HEAT_CELLS);
  const cellIndexByRank = new Map(ranks.map((rank, index) => [rank, Math.floor(index / perCell)]));
  const hostByRank = new Map(run.members.map((member) => [member.rank, member.host]));
  const formatRank = (rank) => (hostByRank.get(rank) ? `${rank}: ${hostByRank.get(rank)}` : String(rank));
  const firstRanks = ranks.filter((_, index) => index % perCell === 0);
  const isDense = firstRanks.length > MAX_LABELED_CELLS;

  // Intra-host links are much faster, so intra-host and inter-host links have separate reference medians.
  const isLocal = (pair) => Boolean(hostByRank.get(pair.from)) && hostByRank.get(pair.from) === hostByRank.get(pair.to);
  const cost = (pair) => (isHigherBetter ? 1 / pair[key] : pair[key] + JITTER_US);
  const referenceCost = new Map(groupBy(pairs, isLocal).map(([kind, ofKind]) => {
    const bestOfRank = groupBy(ofKind, (pair) => pair.from).map(([, rankPairs]) => Math.min(...rankPairs.map(cost)));
    return [kind, bestOfRank.sort((a, b) => a - b)[Math.floor((bestOfRank.length - 1) / 2)]];
  }));
  const slowness = (pair) => cost(pair) / referenceCost.get(isLocal(pair)) || 1;
  const pairsByCell = new Map(groupBy(pairs, (pair) => `${cellIndexByRank.get(pair.from)} ${cellIndexByRank.get(pair.to)}`));

  const cell = (row, column) => {
    const pair = pairsByCell.get(`${row} ${column}`)?.reduce((a, b) => (slowness(b) > slowness(a) ? b : a));
    if (!pair) return createElement("td", { style: "background: #f3f4f6" });
    const heat = Math.min(1, Math.max(0, Math.log2(slowness(pair)) / 2));
    const mix = (cool, hot) => Math.round(cool + (hot - cool) * heat);
    return createElement("td", {
      title: `from ${formatRank(pair.from)} to ${formatRank(pair.to)}: ${formatNumber(pair[key])}`,
      style: `background: rgb(${mix(205, 200)}, ${mix(228, 50)}, ${mix(245, 30)}); color: ${heat > 0.6 ? "#fff" : "inherit"}`,
    }, !isDense && formatNumber(pair[key]));
  };
  const heading = (rank) => createElement("th", { title: formatRank(rank) }, isDense ? String(rank) : formatRank(rank));
  return createElement("figure", {}, createElement("figcaption", {}, caption),
    createElement("table", { className: isDense ? "heat dense" : "heat" },
      createElement("tr", {}, createElement("th", {}, "from \\ to"), firstRanks.map(heading)),
      firstRanks.map((rank, row) => createElement("tr", {}, heading(rank), firstRanks.map((_, column) => cell(row, column))))));
}

function createPairsSection(run) {
  return createElement("section", {},
    createElement("h2", {}, `Pairs of ranks in ${run.name} `,
      createElement("small", { className: "quiet" }, "full red is 4 times slower than a healthy link, beyond jitter")),
    createElement("div", { className: "side-by-side" },
      createHeatMap(run, "Bandwidth (GB/s)", "gb_per_s", true), createHeatMap(run, "Latency (\u00b5s)", "latency_us", false)));
}

// ---- The page ----

const formatLink = (link) => link && `${formatNumber(link.gb_per_s)} GB/s${link.latency_us ? `, ${formatTime(link.latency_us)}` : ""}`;

const RUN_COLUMNS = [
  ["Run", (run) => run.name],
  ["Program", (run) => run.program],
  ["Rankfold", (run) => run.rankfold],
  ["Test", (run) => [run.test, formatVariant(run)].filter(Boolean).join(" ")],
  ["Ranks", (run) => run.ranks ?? (run.members.length || "")],
  ["Hosts", (run) => run.hosts],
  ["Transport", (run) => run.transport],
  ["Memory", (run) => run.memory],
  ["Calls", (run) => run.iterations && `${run.warmups ?? "?"} + ${run.iterations}${run.queued ? ", queued" : ""}`],
  ["Rounds", (run) => run.soak?.rounds],
  ["Limit", (run) => formatLink(run.limit)],
];

const report = JSON.parse(document.getElementById("data").textContent);
document.title = report.title;
document.body.append(createElement("main", {},
  createElement("h1", {}, report.title),
  createFindingsSection(report.runs),
  groupBy(report.runs.filter((run) => run.results.length > 0), (run) => run.test ?? "Unnamed test").map(createTestSection),
  report.runs.filter((run) => run.pairs.length > 0).map(createPairsSection),
  createElement("section", { id: "runs" }, createElement("h2", {}, "Runs"), createTable(RUN_COLUMNS, report.runs)),
  createElement("footer", {}, `Made by Rankfold ${report.rankfold}, with Chart.js ${Chart.version} (MIT licence).`)));
