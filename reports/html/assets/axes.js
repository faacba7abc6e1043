// The ranges, ticks and numbers of a chart's axes.

const GRID = "rgba(128, 134, 145, 0.18)";

function numberText(value, digits) {
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e7)) {
    return Number(value.toPrecision(digits)).toExponential();
  }
  const precision = size >= 1000 ? "maximumFractionDigits" : "maximumSignificantDigits";
  return value.toLocaleString("en-US", { [precision]: size >= 1000 ? 0 : digits });
}

// Rounded as sentences and tables round it.
function valueText(chart, value) {
  if (chart.percent) return `${(value * 100).toFixed(1)}%`;
  return chart.format === "score" ? value.toFixed(1) : numberText(value, 3);
}

function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (value !== null) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return low <= high ? [low, high] : null;
}

// The range of some values, with a margin that is a share of it.
function paddedRange(values, log, share) {
  const [low, high] = extent(values) ?? [1, 1];
  if (log) {
    const factor = high > low ? (high / low) ** share : 2;
    return [low / factor, high * factor];
  }
  const margin = (high - low) * share || Math.abs(low) * 0.1 || 1;
  return [low - margin, high + margin];
}

// The y axis fits what is in view, with the point beyond each edge that a line runs on to.
function fittedRange(chart, layers, { xRange: [left, right], logY }) {
  const near = (point, i, points) =>
    chart.kind === "scatter"
      ? point.x >= left && point.x <= right
      : (points[i + 1] ?? point).x >= left && (points[i - 1] ?? point).x <= right;
  const values = layers.flatMap(({ points }) =>
    points.filter(near).flatMap(({ y, low, high }) => [y, low, high]),
  );
  values.push(...chart.yIncludes.filter((y) => !logY || y > 0));
  if (logY || !["areas", "bars"].includes(chart.kind)) return paddedRange(values, logY, 0.06);
  if (chart.kind === "areas" && chart.percent) return [0, 1];
  const [low, high] = extent([0, ...values]);
  return [low * 1.05, high * 1.05 || (low ? 0 : 1)];
}

// uPlot would mark every digit of a decade, and cannot step through the tiniest numbers.
function logTicks(plot, axis, low, high) {
  const decades = Math.log10(high / low);
  if (decades < 0.6) {
    const step = 10 ** Math.floor(Math.log10((high - low) / 2));
    const ticks = Array.from({ length: 21 }, (_, i) => (Math.ceil(low / step) + i) * step);
    const inside = ticks.filter((tick) => tick <= high);
    return inside.filter((_, i) => i % Math.ceil(inside.length / 6) === 0);
  }
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high;) {
    ticks.push(...(decades > 2.5 ? [1] : [1, 2, 5]).map((digit) => Number(`${digit}e${power}`)));
    power += Math.ceil(decades / 6);
  }
  return ticks.filter((tick) => tick >= low && tick <= high);
}

const WHOLE_STEPS = Array.from({ length: 16 }, (_, i) => [1, 2, 5].map((n) => n * 10 ** i)).flat();
const textWidth = (texts) => 7 * Math.max(1, ...texts.map((text) => text.length));

function plotAxes(chart, { logX, logY, ink, font, names }) {
  const axis = (label, log) => ({
    stroke: ink,
    font,
    labelFont: font,
    labelSize: 16,
    grid: { stroke: GRID, width: 1 },
    ticks: { stroke: GRID, width: 1, size: 4 },
    gap: 3,
    filter: (plot, ticks) => ticks,
    ...(label && { label }),
    ...(log && { splits: logTicks }),
  });
  const xText = (x) => (names ? (names[x] ?? "") : chart.onSteps ? count(x) : numberText(x, 6));
  const yText = (y) => (chart.percent ? `${numberText(y * 100, 4)}%` : numberText(y, 6));
  const x = {
    ...axis(chart.onSteps ? word("step") : chart.xTitle, logX),
    size: 24,
    grid: { show: false },
    border: { show: true, stroke: GRID, width: 1 },
    space: names ? Math.min(textWidth(names), 120) + 4 : 70,
    values: (plot, ticks) => ticks.map(xText),
    ...((names || chart.onSteps) && { incrs: WHOLE_STEPS }),
  };
  const y = {
    ...axis(chart.yTitle, logY),
    space: 32,
    size: (plot, texts) => Math.max(44, textWidth(texts ?? []) + 10),
    values: (plot, ticks) => ticks.map(yText),
  };
  return [x, y];
}
