// The page's data and words, and helpers that build elements. Text only ever enters as text nodes.

const readData = (name) => JSON.parse(document.getElementById(`data-${name}`).textContent);
const settings = readData("settings");
const parts = readData("parts");

const count = (n) => n.toLocaleString("en-US");

function word(name, values = {}) {
  return settings.words[name].replace(/\{(\w+)\}/g, (_, key) =>
    typeof values[key] === "number" ? count(values[key]) : values[key],
  );
}

function percent(share) {
  if (share === null || share === undefined) return "–";
  return share < 0.0001 ? "<0.01%" : `${(share * 100).toFixed(share < 0.01 ? 2 : 1)}%`;
}

// make("p.muted", {title: "…", onclick: f}, child, …). Empty children are left out.
function make(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  if (classes.length) element.classList.add(...classes);
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

function labelled(element, name) {
  element.setAttribute("aria-label", word(name));
  return element;
}

function slots(kind) {
  return [...document.querySelectorAll(`.${kind}-slot`)].map((slot) => [
    slot,
    parts[slot.dataset.part],
  ]);
}

// A token on its own, with the marks for its spaces dimmed.
function pieceElement(text) {
  const runs = text.split(/(␣+)/).map((run, i) => (i % 2 ? make("i", {}, run) : run));
  return make("code.piece", {}, runs);
}

// The keyboard goes on from here, whether or not it is a control.
function moveFocus(element) {
  if (!element) return;
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

const exampleHref = (key, marks) =>
  `#example=${encodeURIComponent(key)}${marks?.length ? `&marks=${marks}` : ""}`;

function stepHref(step, split, group) {
  const fields = Object.entries({ step, split, group }).filter(([, value]) => value !== "");
  return `#${new URLSearchParams(fields)}`;
}

const shellWord = (text) =>
  /^[\w./:-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`;
const folded = (text) => text.replaceAll("␣", " ").toLowerCase();

function searchBox(name, oninput) {
  return labelled(make("input", { type: "search", placeholder: word(name), oninput }), name);
}

function selectBox(name, options, onchange) {
  const items = options.map(([value, text]) => make("option", { value }, text));
  return labelled(make("select", { onchange, name }, items), name);
}

// A choice of one group, which is hidden where there is none to make.
function groupBox(groups, onchange) {
  const names = [...new Set(groups)].sort(new Intl.Collator("en", { numeric: true }).compare);
  const options = names.filter(Boolean).map((name) => [name, name]);
  const box = selectBox("group", [["", word("all_groups")], ...options], onchange);
  return Object.assign(box, { hidden: names.length < 2 });
}

// A button and "10 of 240", while there is more to show.
function pager(shown, total, onclick) {
  if (!total) return make("p.pager.muted", {}, word("no_match"));
  if (shown >= total) return "";
  const more = make("button", { onclick }, word("show_more"));
  return make("p.pager.muted", {}, more, word("shown", { n: shown, total }));
}
