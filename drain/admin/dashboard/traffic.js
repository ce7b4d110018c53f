// Renders the traffic plots.

import { getById, renderList, setText } from "./dom.js";
import { formatDuration, formatLatency, formatNumber, joinParts } from "./format.js";
import { recordStatus, getSeries } from "./history.js";

const minSpanSeconds = 30;

const plots = [
  { title: "Requests/s", tone: "accent", getValue: p => p.getTotal("requests") },
  { title: "5xx errors/s", tone: "bad", getValue: p => p.getTotal("errors"), getSecondary: p => p.getTotal("retries"), secondaryLabel: "retried" },
  { title: "In flight", tone: "good", getValue: p => p.getTotal("inFlight"), getSecondary: p => p.getTotal("queued"), secondaryLabel: "queued" },
  { title: "Mean duration", tone: "violet", getValue: p => p.getTotal("durationSeconds") / p.getTotal("durationCount") || 0, format: formatLatency },
];

const poolSelect = getById("pool-select");
poolSelect.addEventListener("change", drawPlots);

export function showTraffic(status) {
  renderList(poolSelect, "pool-option", ["", ...status.pools.map(pool => pool.name)], name => name, ({ option }, name) => {
    option.value = name;
    setText(option, name || "All pools");
  });
  recordStatus(status);
  drawPlots();
}

function drawPlots() {
  const points = getSeries(poolSelect.value);
  const end = points.at(-1)?.time ?? 0;
  const span = Math.max(end - (points[0]?.time ?? 0), minSpanSeconds);
  setText(getById("time-span"), joinParts(`last ${formatDuration(span)}`, points.some(p => p.upgraded) && "dotted lines are upgrades"));
  const getX = point => 100 * (1 - (end - point.time) / span);
  renderList(getById("plots"), "plot", plots, plot => plot.title, (parts, plot) => drawPlot(parts, plot, points, getX));
}

function drawPlot(parts, { title, tone, getValue, getSecondary, secondaryLabel, format = formatNumber }, points, getX) {
  parts.figure.dataset.tone = tone;
  setText(parts.title, title);
  const last = points.at(-1);
  setText(parts.value, last ? format(getValue(last)) : "–");
  if (!last) return;

  const axisMax = roundUp(Math.max(...points.map(getValue), ...getSecondary ? points.map(getSecondary) : []));
  const formatPoints = getY => points.map(point => `${getX(point)},${100 * (1 - getY(point) / axisMax)}`).join(" ");
  setText(parts.scale, format(axisMax));
  parts.line.setAttribute("d", `M${formatPoints(getValue)}`);
  parts.area.setAttribute("d", `M${getX(points[0])},100 ${formatPoints(getValue)} V100`);
  parts.upgrades.setAttribute("d", points.filter(point => point.upgraded).map(point => `M${getX(point)},0 V100`).join(" "));
  if (getSecondary) {
    parts.secondaryLine.setAttribute("d", points.some(getSecondary) ? `M${formatPoints(getSecondary)}` : "");
    setText(parts.secondaryValue, `╌ ${format(getSecondary(last))} ${secondaryLabel}`);
  }
}

// roundUp returns a round number that is at least 5% above maxValue.
function roundUp(maxValue) {
  if (maxValue === 0) return 1;
  const power = 10 ** Math.floor(Math.log10(maxValue));
  return power * [1.5, 2, 3, 4, 6, 8, 10, 15].find(step => step * power > maxValue * 1.05);
}
