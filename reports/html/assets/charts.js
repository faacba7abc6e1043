// Charts on the page: drawn as they come near, zoomed together, and leading to examples.

// Under a finger, dragging must scroll and a tap must show values.
const touch = matchMedia("(pointer: coarse)").matches;
const charts = [];
const stepAxis = { log: false, zoom: null };
const stepCharts = () => charts.filter((chart) => chart.data.onSteps);
let allSteps = [];

function stepRange() {
  const { log, zoom } = stepAxis;
  const steps = allSteps.filter((step) => !log || step > 0);
  return zoom ?? paddedRange(steps, log, 0.01);
}

function redraw(which = charts) {
  for (const chart of which) {
    chart.stale = true;
    chart.draw();
  }
}

class Chart {
  constructor(slot, data) {
    Object.assign(this, { slot, data, logY: data.logY, draggable: !touch, stale: true });
    this.hidden = new Set();
    if (data.kind === "bars") this.names = [...new Set(data.series.flatMap(({ x }) => x))];
    const tool = (name, onclick) => make(`button.${name}`, { onclick }, word(name));
    this.tools = {
      reset: tool("reset", () => (this.reset(), slot.focus())),
      zoom: touch && tool("zoom", () => this.change({ draggable: !this.draggable })),
      logX: data.onSteps && tool("log_x", () => this.toggleLogSteps()),
      logY: tool("log_y", () => this.change({ logY: !this.logY, yRange: null })),
    };
    this.tools.reset.hidden = true;
    const caption = slot.previousElementSibling;
    Object.assign(slot, { tabIndex: 0, role: "group", ariaLabel: caption.textContent });
    slot.ariaDescription = word("chart_keys");
    caption.append(make("span.tools", {}, Object.values(this.tools)));
    this.legend = this.legendElement();
    this.jump = make("button.jump", { hidden: true });
    slot.before(this.legend);
    slot.after(this.jump);
    this.pointing = new Pointing(this);
  }

  legendElement() {
    const { kind, series } = this.data;
    this.switches = series.map(({ name, dashed }, i) => {
      const shape = kind !== "lines" ? "box" : dashed ? "dashed" : "solid";
      const onclick = () => {
        if (!this.hidden.delete(i)) this.hidden.add(i);
        redraw([this]);
      };
      return make("button", { onclick }, swatch(shape, seriesColour(this.data, i)), name);
    });
    const events = eventGroups(this.data).map(({ label, colour, ranges }) =>
      make("span", {}, swatch(ranges.length ? "shade" : "mark", colour), label),
    );
    return make("div.legend", {}, this.switches, events);
  }

  // Says that charts can be clicked, or how the keys work while the keyboard is here.
  explain() {
    const help = make("p.muted.pointer-help", {}, word(touch ? "chart_tap" : "chart_help"));
    this.jump.after(help, make("p.muted.keys-help", {}, word("chart_keys")));
  }

  get state() {
    const { logY, xRange = null, yRange = null } = this;
    return { logY, xRange, yRange, hidden: [...this.hidden] };
  }

  set state(state) {
    this.change({ ...state, hidden: new Set(state.hidden) });
  }

  change(view) {
    Object.assign(this, view);
    redraw([this]);
  }

  toggleLogSteps() {
    Object.assign(stepAxis, { log: !stepAxis.log, zoom: null });
    redraw(stepCharts());
  }

  reset() {
    this.zoom(null, null);
  }

  // A range that is null is fitted to the data. Without an x range, x stays as it is.
  zoom(x, y) {
    const group = this.data.onSteps && x !== undefined ? stepCharts() : [this];
    for (const chart of group) chart.yRange = null;
    this.yRange = y ?? null;
    if (x !== undefined && this.data.onSteps) stepAxis.zoom = x;
    else if (x !== undefined) this.xRange = x;
    redraw(group);
  }

  // The address of a point's examples, if it has any.
  target({ series, i, x }) {
    if (series.keys[i]) {
      const plain = exampleHref(series.keys[i]);
      return document.querySelector(`a[href^="${plain}&"]`)?.getAttribute("href") ?? plain;
    }
    if (series.texts[i]) return `#id=${encodeURIComponent(series.labels[i])}`;
    if (!this.data.onSteps || !explorer) return null;
    return stepHref(x, series.split, series.group);
  }

  open(point) {
    if (this.target(point)) navigate(this.target(point));
  }

  offer(point) {
    const textContent = this.data.onSteps ? word("step_examples", { n: point.x }) : word("open");
    const onclick = () => this.open(point);
    Object.assign(this.jump, { hidden: !this.target(point), textContent, onclick });
  }

  draw() {
    if (!this.near || !this.stale || !this.slot.clientWidth) return;
    this.stale = false;
    const { data, slot, tools, logY, draggable, hidden, names } = this;
    const logX = data.onSteps && stepAxis.log;
    const { color: ink, fontFamily } = getComputedStyle(this.legend);
    const colours = this.switches.map((button) => getComputedStyle(button.firstChild).color);
    const view = { logX, logY, hidden, names, colours, ink, font: `11px ${fontFamily}` };
    this.layers = layersOf(data, view);
    const xs = data.series.flatMap(({ x }) => x);
    const whole = () => (names ? [-0.5, names.length - 0.5] : paddedRange(xs, false, 0.03));
    view.xRange = data.onSteps ? stepRange() : (this.xRange ?? whole());
    view.yRange = this.yRange ?? fittedRange(data, this.layers, view);

    tools.reset.hidden = !(this.yRange || (data.onSteps ? stepAxis.zoom : this.xRange));
    for (const [name, on] of Object.entries({ logX, logY, zoom: draggable })) {
      if (tools[name]) tools[name].ariaPressed = on;
    }
    this.switches.forEach((button, i) => (button.ariaPressed = !hidden.has(i)));
    slot.style.touchAction = touch && draggable ? "none" : "";
    this.pointing.show(null);
    slot.plot?.destroy();
    slot.plot = drawPlot(slot, data, this.layers, view);
  }
}

// What a scatter says of the example with this id.
function mappedText(id) {
  const series = charts.flatMap(({ data }) => data.series).find((s) => s.labels.includes(id));
  return series?.texts[series.labels.indexOf(id)];
}

function mountCharts() {
  const chartOf = new Map(slots("chart").map(([slot, data]) => [slot, new Chart(slot, data)]));
  charts.push(...chartOf.values());
  for (const chart of charts) remember(chart.slot, chart);
  allSteps = [...new Set(stepCharts().flatMap(({ data }) => data.series.flatMap(({ x }) => x)))];
  if (explorer) stepCharts()[0]?.explain();
  const approach = (entries) => {
    for (const { target, isIntersecting } of entries) {
      Object.assign(chartOf.get(target), { near: isIntersecting }).draw();
    }
  };
  const resize = (entries) => {
    const resized = entries.map(({ target }) => chartOf.get(target));
    redraw(resized.filter(({ slot }) => slot.plot?.width !== slot.clientWidth));
  };
  const observers = [
    new IntersectionObserver(approach, { rootMargin: "300px" }),
    new ResizeObserver(resize),
  ];
  for (const slot of chartOf.keys()) for (const observer of observers) observer.observe(slot);
  addEventListener("beforeprint", () => {
    for (const chart of charts) Object.assign(chart, { near: true }).draw();
  });
}
