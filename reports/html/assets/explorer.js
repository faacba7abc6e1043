// All the page's examples, behind a step slider, filters by split and group, an order and a search.

const PAGE = { probes: 4, others: 6 };
// Examples up to so many tokens long stand two to a row.
const SHORT = 40;
const LATEST = Number.MAX_SAFE_INTEGER;

function nearestIndex(steps, step) {
  const distances = steps.map((other) => Math.abs(other - step));
  return distances.indexOf(Math.min(...distances));
}

class Explorer {
  constructor(slot) {
    this.slot = slot;
    const lengths = listed.map(({ lines }) => lines[0]?.texts.length ?? 0).sort((a, b) => a - b);
    this.short = lengths[Math.floor(lengths.length * 0.9)] <= SHORT;
    const update = () => (this.update(), this.reveal());
    const filter = () => {
      this.linked = false;
      this.listSteps(this.step);
      this.reveal();
      this.publish();
    };
    const splits = [...new Set(listed.map((example) => example.split))];
    const orders = ["default_order", "worst_first", "best_first"];
    this.slider = labelled(make("input", { type: "range", min: 0 }), "step");
    this.slider.oninput = () => this.moveTo(Number(this.slider.value));
    // Not on every "input": browsers limit how often the address may change.
    this.slider.onchange = () => this.publish();
    this.stepName = make("output");
    this.allSteps = make("input", { type: "checkbox", onchange: update });
    this.split = selectBox(
      "split",
      [["", word("all_splits")], ...splits.map((name) => [name, name])],
      filter,
    );
    this.split.hidden = splits.length < 2;
    this.group = groupBox(
      listed.map((example) => example.group),
      filter,
    );
    this.order = selectBox(
      "order",
      orders.map((name) => [name, word(name)]),
      update,
    );
    this.search = searchBox("search_examples", () => {
      this.allSteps.checked = Boolean(this.query);
      // The reader did not choose the filters that a link set, and would not expect them here.
      if (this.linked) {
        this.split.value = this.group.value = "";
        filter();
      }
      update();
    });
    this.notice = make("p.notice", { role: "status" });
    this.results = make("div.results");
    const nudge = (name, sign, by) => {
      const onclick = () => (this.moveTo(this.index + by), this.publish());
      return labelled(make("button", { onclick }, sign), name);
    };
    const steps = [nudge("earlier", "‹", -1), this.slider, nudge("later", "›", 1), this.stepName];
    const everyStep = make("label", {}, this.allSteps, word("all_steps"));
    slot.append(
      make(
        "div.controls",
        {},
        make("div.steps", {}, steps),
        make("div.filters", {}, this.search, this.split, this.group, this.order, everyStep),
      ),
      rankLegend(),
      make("p.muted", {}, word("token_help")),
      this.notice,
      this.results,
    );
    this.listSteps(LATEST);
    remember(slot, this);
  }

  // A slider left at its end stays at the end as the run goes on.
  get state() {
    const values = ["search", "split", "order", "group"].map((name) => this[name].value);
    const step = this.index === this.steps.length - 1 ? LATEST : this.step;
    const { linked = false, allSteps, shown } = this;
    return { values, step, linked, everywhere: allSteps.checked, shown: { ...shown } };
  }

  set state({ values, step, linked, everywhere, shown }) {
    this.linked = linked;
    [this.search.value, this.split.value, this.order.value, this.group.value] = values;
    this.allSteps.checked = everywhere;
    this.listSteps(step);
    this.shown = { ...shown };
    this.draw();
  }

  get query() {
    return folded(this.search.value).trim();
  }

  get step() {
    return this.steps[this.index];
  }

  get chosen() {
    const fits = (name, example) => !this[name].value || example[name] === this[name].value;
    return listed.filter((example) => fits("split", example) && fits("group", example));
  }

  listSteps(near) {
    const { chosen } = this;
    const steps = (chosen.length ? chosen : listed).map((example) => example.step);
    this.steps = [...new Set(steps)].sort((a, b) => a - b);
    this.slider.max = this.steps.length - 1;
    this.index = nearestIndex(this.steps, near);
    this.update();
  }

  moveTo(index) {
    this.index = Math.max(0, Math.min(index, this.steps.length - 1));
    this.allSteps.checked = false;
    // A probe's predictions change in length. Its card never shrinks, so those below stay put.
    const cards = () => [...this.results.querySelectorAll(".probes .card")];
    const heights = cards().map((card) => card.getBoundingClientRect().height);
    this.draw();
    cards().forEach((card, i) => (card.style.minHeight = `${heights[i]}px`));
  }

  publish() {
    replaceAddress(stepHref(this.step, this.split.value, this.group.value));
  }

  // New results start at the top, and a long line scrolls to its match.
  reveal() {
    if (this.slot.getBoundingClientRect().top < 0) this.slot.scrollIntoView();
    scrollLines(this.results, ".found");
  }

  // Where a link or a click on a chart leads: to its split and group, and near its step.
  open(step, split = "", group = "") {
    const ofGroup = listed.filter((example) => !group || example.group === group);
    const ofSplit = ofGroup.filter((example) => !split || example.split === split);
    this.group.value = ofGroup.length ? group : "";
    this.split.value = ofSplit.length ? split : "";
    this.search.value = "";
    this.allSteps.checked = false;
    this.linked = true;
    this.listSteps(step ?? LATEST);
    const only = group && ` --group ${shellWord(group)}`;
    const tell = (text, steps = "") =>
      this.notice.append(text, " ", make("code", {}, `analyze show${steps}${only}`));
    if (!ofSplit.length) {
      tell(word("no_split", { split: [split, group].filter(Boolean).join(" · ") }));
    } else if (step !== null && step !== this.step) {
      // The step may not have been recorded, so ask for the last one up to it. There must be one.
      const upTo = Math.max(step, this.steps[0]);
      tell(word("nearest_step", { asked: step, n: this.step, last: upTo }), ` --steps :${upTo}`);
    }
    moveFocus(this.slider);
    this.slot.scrollIntoView();
  }

  update() {
    this.shown = { ...PAGE };
    this.draw();
  }

  sorted(items, exampleOf = (item) => item) {
    const sign = { worst_first: -1, best_first: 1 }[this.order.value];
    const key = (example) =>
      !sign ? example.step : example.loss === null ? 1e9 : sign * example.loss;
    return items.sort((a, b) => key(exampleOf(a)) - key(exampleOf(b)));
  }

  // Each probe as it last was at this step. Neither their order nor their number follows the step.
  probes(matches) {
    const histories = new Map();
    for (const example of this.chosen.filter((one) => one.probe)) {
      const name = `${example.split}\n${example.id}`;
      if (!histories.has(name)) histories.set(name, []);
      histories.get(name).push(example);
    }
    const wanted = [...histories.values()]
      .map((history) => history.filter(matches))
      .filter((history) => history.length);
    for (const history of wanted) history.sort((a, b) => a.step - b.step);
    return this.sorted(wanted, (history) => history.at(-1)).map(
      (history) => history.findLast((example) => example.step <= this.step) ?? history[0],
    );
  }

  list(name, title, found) {
    const shown = this.shown[name];
    const cards = found.slice(0, shown).map((one) => cardElement(one, { query: this.query }));
    const more = () => {
      this.shown[name] += 2 * PAGE[name];
      this.draw();
      moveFocus(this.results.querySelectorAll(`.${name} .card .id`)[shown]);
    };
    const grid = make(this.short ? "div.cards.short" : "div.cards", {}, cards);
    const heading = title && make("h3", {}, word(title));
    return make(`div.${name}`, {}, heading, grid, pager(shown, found.length, more));
  }

  draw() {
    const { query, step } = this;
    const everywhere = this.allSteps.checked;
    const matches = (example) => !query || example.contains(query);
    const probes = this.probes(matches);
    const others = this.sorted(
      this.chosen.filter((one) => !one.probe && (everywhere || one.step === step) && matches(one)),
    );
    this.slider.value = this.index;
    this.stepName.value = everywhere ? word("all_steps") : word("step_n", { n: step });
    this.slider.setAttribute("aria-valuetext", word("step_n", { n: step }));
    const groups = [];
    if (probes.length) groups.push(this.list("probes", "probes", probes));
    if (others.length || !probes.length) {
      groups.push(this.list("others", probes.length && "batch", others));
    }
    hideTip();
    this.notice.replaceChildren();
    this.results.replaceChildren(...groups);
  }
}

let explorer = null;

function mountExplorer() {
  if (listed.length) [explorer] = slots("explorer").map(([slot]) => new Explorer(slot));
}
