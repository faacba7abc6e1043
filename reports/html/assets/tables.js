// Long tables: searched, sorted and shown a page at a time.

const ROWS = 15;
const SPARK = { width: 96, height: 20 };

function sparkline({ heights, text }) {
  const create = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const points = heights.flatMap((height, i) =>
    height === null
      ? []
      : [[(i / (heights.length - 1 || 1)) * SPARK.width, (1 - height / 99) * SPARK.height]],
  );
  const [svg, path] = [create("svg"), create("path")];
  svg.setAttribute("viewBox", `-2 -2 ${SPARK.width + 4} ${SPARK.height + 4}`);
  // A single point is drawn as a dash.
  const stroke = points.length === 1 ? "m-1.5,0h3" : "";
  if (points.length) path.setAttribute("d", `M${points.join("L")}${stroke}`);
  svg.append(path);
  return make("span.spark", { title: text, role: "img" }, svg);
}

function spanElement(span) {
  if (typeof span === "string") return span;
  const [kind, text, target, marks] = span;
  if (kind === "piece") return pieceElement(text);
  if (kind === "example") return make("a", { href: exampleHref(target, marks) }, text);
  if (kind === "group") return make("a", { href: stepHref("", "", text) }, text);
  if (kind === "section") return make("a", { href: `#${encodeURIComponent(target)}` }, text);
  return make(kind, {}, text);
}

function cellContent(cell) {
  if (Array.isArray(cell)) return cell.map(spanElement);
  return cell.heights ? sparkline(cell) : cell.text;
}

const cellText = (cell) =>
  Array.isArray(cell)
    ? cell.map((span) => (typeof span === "string" ? span : span[1])).join("")
    : "";

function sortValue(cell) {
  if (Array.isArray(cell)) return folded(cellText(cell)).trim() || null;
  return cell.heights ? (cell.heights.findLast((height) => height !== null) ?? null) : cell.n;
}

const NARROW = 700;

// A table too wide for a phone puts each row on several lines, with its cells named.
function fitTable(frame) {
  const titles = [...frame.querySelectorAll("th")].map((head) => head.textContent);
  for (const cell of frame.querySelectorAll("td")) {
    cell.dataset.title = titles[cell.cellIndex];
    // A sentence must not be squeezed into a column of single words.
    cell.classList.toggle("prose", !cell.matches(".passage") && cell.textContent.length > 30);
  }
  frame.classList.remove("stacked");
  frame.classList.toggle("stacked", innerWidth < NARROW && frame.scrollWidth > frame.clientWidth);
}

const fitTables = () => document.querySelectorAll(".scroll").forEach(fitTable);

class LongTable {
  constructor(slot, { columns, rows, searchable, filter }) {
    this.columns = columns;
    this.rows = rows;
    this.page = searchable ? ROWS : Infinity;
    this.search = searchBox("search", () => this.update());
    this.groupOf = (row) => cellText(row[filter]);
    this.group = groupBox(rows.map(this.groupOf), () => this.update());
    this.heads = columns.map(([title, numeric], i) => {
      const button = make("button", { onclick: () => this.sortBy(i) }, title);
      return make(numeric ? "th.number" : "th", {}, button);
    });
    this.body = make("tbody");
    this.foot = make("div", { hidden: !searchable });
    const table = make("table", {}, make("thead", {}, make("tr", {}, this.heads)), this.body);
    if (searchable) slot.append(this.search);
    if (!this.group.hidden) slot.append(this.group);
    this.frame = make("div.scroll", {}, table);
    slot.append(this.frame, this.foot);
    this.update();
    remember(slot, this);
  }

  get state() {
    const { search, group, sort = null, shown } = this;
    return { query: search.value, group: group.value, sort, shown };
  }

  set state({ query, group, sort, shown }) {
    this.group.value = group;
    this.search.value = query;
    this.sort = this.heads[sort?.column] ? sort : null;
    this.update();
    this.draw(shown ?? this.page); // JSON has no Infinity
  }

  sortBy(column) {
    const first = this.columns[column][1] ? -1 : 1;
    const sign = this.sort?.column === column ? -this.sort.sign : first;
    this.sort = { column, sign };
    this.update();
  }

  matching(query) {
    this.texts ??= this.rows.map((row) => row.map((cell) => folded(cellText(cell)).trim()));
    // Looking up "a" should give "a" before every word that holds one.
    const closeness = (texts) =>
      texts[0] === query ? 0 : texts[0].startsWith(query) ? 1 : texts[0].includes(query) ? 2 : 3;
    return this.rows
      .map((row, i) => [row, this.texts[i]])
      .filter(([, texts]) => texts.some((text) => text.includes(query)))
      .sort((a, b) => closeness(a[1]) - closeness(b[1]))
      .map(([row]) => row);
  }

  update() {
    const query = folded(this.search.value).trim();
    this.found = query ? this.matching(query) : this.rows;
    const group = this.group.value;
    if (group) this.found = this.found.filter((row) => this.groupOf(row) === group);
    for (const head of this.heads) head.removeAttribute("aria-sort");
    if (this.sort) {
      const { column, sign } = this.sort;
      this.heads[column].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      // Empty cells go last either way.
      const compare = ([a], [b]) => (a === null) - (b === null) || sign * ((a > b) - (a < b));
      const keyed = this.found.map((row) => [sortValue(row[column]), row]);
      this.found = keyed.sort(compare).map(([, row]) => row);
    }
    this.draw(this.page);
  }

  draw(shown) {
    const cell = (value, i) =>
      make(this.columns[i][1] ? "td.number" : "td", {}, cellContent(value));
    const rows = this.found.slice(0, shown).map((row) => make("tr", {}, row.map(cell)));
    this.body.replaceChildren(...rows);
    this.shown = shown;
    fitTable(this.frame);
    const more = () => {
      this.draw(shown + 4 * ROWS);
      moveFocus(this.body.rows[shown]);
    };
    this.foot.replaceChildren(pager(shown, this.found.length, more));
  }
}

function mountTables() {
  for (const [slot, table] of slots("table")) new LongTable(slot, table);
  fitTables();
  let width = innerWidth;
  // A phone's address bar changes the height at every scroll.
  addEventListener("resize", () => width !== (width = innerWidth) && fitTables());
  const unfolded = ({ target }) => target.querySelectorAll(".scroll").forEach(fitTable);
  document.addEventListener("toggle", unfolded, true);
}
