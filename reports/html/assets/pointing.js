// Pointer, finger and keys on a chart: reading a point's values, zooming, and choosing a point.

const DOUBLE_CLICK_MS = 300;
const DRAG_PIXELS = 8;
const REACH_PIXELS = 20;

function swatch(shape, colour) {
  const element = make(`span.swatch.${shape}`);
  element.style.color = colour;
  return element;
}

class Pointing {
  constructor(chart) {
    const { slot } = (this.chart = chart);
    this.readout = make("div.readout", { hidden: true, role: "status" });
    this.mark = make(chart.data.kind === "scatter" ? "div.ring" : "div.rule");
    slot.append(this.readout);
    slot.onpointerdown = (event) => this.press(event);
    slot.onpointermove = (event) => this.move(event);
    slot.onpointerup = (event) => this.release(event);
    slot.onpointercancel = () => this.endDrag();
    slot.onpointerleave = (event) => event.pointerType === "touch" || this.show(null);
    slot.onblur = () => this.show(null);
    slot.onfocus = () => slot.matches(":focus-visible") && this.show(this.stops().at(-1));
    slot.onkeydown = (event) => this.key(event);
    slot.ondblclick = () => {
      clearTimeout(this.pendingClick);
      chart.reset();
    };
  }

  get plot() {
    return this.chart.slot.plot;
  }

  pixel({ x, y }) {
    return [this.plot.valToPos(x, "x"), this.plot.valToPos(y, "y")];
  }

  pointer({ clientX, clientY }) {
    const { left, top, width, height } = this.plot.over.getBoundingClientRect();
    const within = (value, size) => Math.max(0, Math.min(value, size));
    return [within(clientX - left, width), within(clientY - top, height)];
  }

  // For each series, its points in view.
  visible() {
    const { min, max } = this.plot.scales.x;
    return this.chart.layers.map(({ points }) =>
      points.filter(({ x, y }) => y !== null && x >= min && x <= max),
    );
  }

  // Where the arrow keys stop.
  stops() {
    // An area of no height has no examples to open.
    const drawn = ({ series, i }) => this.chart.data.kind !== "areas" || series.y[i] > 0;
    const points = this.visible().flat().filter(drawn);
    const byX = () => new Map(points.toReversed().map((point) => [point.x, point])).values();
    return (this.chart.data.kind === "scatter" ? points : [...byX()]).sort((a, b) => a.x - b.x);
  }

  nearest([left, top]) {
    const across = (point) => Math.abs(this.pixel(point)[0] - left);
    const distance = (point) => Math.hypot(across(point), this.pixel(point)[1] - top);
    const least = (points, measure) =>
      points.reduce((a, b) => (a && measure(a) <= measure(b) ? a : b), null);
    if (this.chart.data.kind !== "scatter") {
      const candidates = this.visible().flatMap((points) => least(points, across) ?? []);
      // Areas are stacked from the bottom, so the first edge above the pointer is its area's.
      const covers = (point) => point.series.y[point.i] > 0 && this.pixel(point)[1] <= top;
      const area = this.chart.data.kind === "areas" && candidates.find(covers);
      return area || least(candidates, distance);
    }
    const point = least(this.visible().flat(), distance);
    return point && distance(point) <= REACH_PIXELS ? point : null;
  }

  describe({ series, i, x }) {
    const { data, layers } = this.chart;
    const row = (name, value) => make("div", {}, make("span", {}, name), make("b", {}, value));
    if (data.kind === "scatter") {
      return [
        make("b", {}, series.labels[i] ?? series.name),
        series.texts[i] && make("p", {}, series.texts[i]),
        row(data.xTitle, numberText(x, 3)),
        row(data.yTitle, valueText(data, series.y[i])),
      ];
    }
    const rows = layers.map(({ series: { name, y, low, high }, colour, points }) => {
      const at = points.find((point) => point.x === x)?.i;
      if (at === undefined || y[at] === null) return null;
      const edges = [low[at], high[at]].filter((edge) => typeof edge === "number");
      const range = edges.map((edge) => valueText(data, edge)).join(" – ");
      return row([swatch("box", colour), name], valueText(data, y[at]) + (range && ` (${range})`));
    });
    const place = typeof series.x[i] === "string" ? series.x[i] : numberText(x, 6);
    return [make("b", {}, data.onSteps ? word("step_n", { n: x }) : place), ...rows];
  }

  show(point) {
    const { readout, mark, chart } = this;
    this.point = point;
    readout.hidden = mark.hidden = !point;
    if (!point) return;
    readout.replaceChildren(...this.describe(point).filter(Boolean));
    const [left, top] = this.pixel(point);
    this.plot.over.append(mark);
    mark.style.cssText = `--left: ${left}px; --top: ${top}px`;
    const at = left + this.plot.over.offsetLeft;
    const [room, width] = [chart.slot.clientWidth, readout.offsetWidth];
    const beside = at > room / 2 ? at - width - 12 : at + 12;
    readout.style.left = `${Math.max(0, Math.min(beside, room - width))}px`;
  }

  press(event) {
    if (!this.plot || event.button) return;
    this.drag = { start: this.pointer(event) };
    this.chart.slot.setPointerCapture(event.pointerId);
  }

  move(event) {
    if (!this.plot) return;
    const now = this.pointer(event);
    if (!this.drag || !this.chart.draggable) return this.show(this.nearest(now));
    const { start } = this.drag;
    const [width, height] = now.map((value, i) => Math.abs(value - start[i]));
    if (Math.max(width, height) < DRAG_PIXELS) return;
    // A hand that drags sideways also drifts: only a cloud is zoomed both ways at once.
    const both = this.chart.data.kind === "scatter" && Math.min(width, height) > REACH_PIXELS;
    const span = (i) => [start[i], now[i]].sort((a, b) => a - b);
    const x = (this.drag.x = both || width >= height ? span(0) : null);
    const y = (this.drag.y = both || width < height ? span(1) : null);
    const [left, right] = x ?? [0, this.plot.over.clientWidth];
    const [top, bottom] = y ?? [0, this.plot.over.clientHeight];
    this.plot.setSelect({ left, top, width: right - left, height: bottom - top });
    this.show(null);
  }

  endDrag() {
    this.drag = null;
    this.plot?.setSelect({ left: 0, top: 0, width: 0, height: 0 });
  }

  release(event) {
    if (!this.drag) return;
    const { x, y } = this.drag;
    this.endDrag();
    const values = (span, scale) => span?.map((pixel) => this.plot.posToVal(pixel, scale));
    if (x || y) return this.chart.zoom(values(x, "x"), values(y, "y")?.reverse());
    const point = this.nearest(this.pointer(event));
    this.show(point);
    clearTimeout(this.pendingClick);
    if (!point) return;
    if (event.pointerType === "touch") this.chart.offer(point);
    else this.pendingClick = setTimeout(() => this.chart.open(point), DOUBLE_CLICK_MS);
  }

  key(event) {
    if (!this.plot || event.altKey || event.ctrlKey || event.metaKey) return;
    const { chart, point, plot } = this;
    const stops = this.stops();
    const same = (stop) => stop === point || (chart.data.kind !== "scatter" && stop.x === point?.x);
    const at = stops.findIndex(same);
    const go = (index) => () => this.show(stops[Math.max(0, Math.min(index, stops.length - 1))]);
    const closer = () => {
      const edges = [0, plot.over.clientWidth].map((edge) => (edge + this.pixel(point)[0]) / 2);
      chart.zoom(edges.map((pixel) => plot.posToVal(pixel, "x")));
      // uPlot lays the new plot out in a microtask.
      queueMicrotask(() => this.show(this.stops().find(({ x }) => x === point.x)));
    };
    const action = {
      ArrowLeft: go(at - 1),
      ArrowRight: go(at + 1),
      Home: go(0),
      End: go(Infinity),
      Escape: () => this.show(null),
      Enter: point && (() => chart.open(point)),
      "+": point && closer,
      "-": () => chart.reset(),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}
