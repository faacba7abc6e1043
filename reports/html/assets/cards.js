// An example as a card, and the dialog that a link to an example opens.

const MASKS_SHOWN = innerWidth < 640 ? 2 : 4;
const MASK_CHOICES = 5;
// Lines that show where each token ends, though they have no ranks.
const FED_ROLES = ["source", "input", "decoder_input"];
const marksByKey = new Map(slots("excerpt").map(([, { key, marks }]) => [key, marks]));

function cardHead(example, linked) {
  const unit = example.unit ? ` (${example.unit})` : "";
  const bleu = (name, n) => n !== null && word(name, { n: n.toFixed(1) }) + unit;
  const { targets } = example;
  const isPair = example.lines.some(({ role }) => role === "rejected");
  const hits = targets.filter(([rank]) => rank === 1).length;
  const facts = [
    word("step_n", { n: example.step }),
    example.split,
    example.group,
    targets.length && !isPair && word("first_choices", { n: hits, total: targets.length }),
    bleu("bleu", example.bleu),
    bleu("generated_bleu", example.generatedBleu),
  ].filter(Boolean);
  const name = example.id || word("example");
  const link = { href: exampleHref(example.key), title: word("open_example") };
  return make(
    "div.card-head",
    {},
    linked ? make("a.id", link, name) : make("span.id", {}, name),
    facts.map((fact) => make("span", {}, fact)),
  );
}

// A masked LM's blanks, each with its best fillings.
function blanksElement(masks) {
  const blank = (token, i) =>
    make(
      "div.blank",
      {},
      make("div.muted", {}, word("mask_n", { n: i + 1 })),
      choicesElement(token, MASK_CHOICES),
    );
  const blanks = make("div.blanks", {}, masks.slice(0, MASKS_SHOWN).map(blank));
  if (masks.length > MASKS_SHOWN) {
    const onclick = () => {
      blanks.replaceChildren(...masks.map(blank));
      moveFocus(blanks.children[MASKS_SHOWN]);
    };
    blanks.append(make("button.fold", { onclick }, word("more_masks", { n: masks.length })));
  }
  return blanks;
}

function cardElement(example, { marks, query, linked = true, brief = false } = {}) {
  const marked = new Set(marks?.positions);
  const lines = make("div.lines");
  let masks = [];
  for (const line of example.lines) {
    const tokens = example.tokens(line);
    for (const token of tokens) token.marked = line.role === "labels" && marked.has(token.position);
    if (query) markFound(tokens, query);
    masks = masks.concat(tokens.filter((token) => token.kind === "mask" && token.score));
    const title = line.role === "prediction" ? word("teacher_forced") : "";
    const text = lineElement(tokens, { brief });
    text.dataset.role = line.role;
    text.classList.toggle("fed", FED_ROLES.includes(line.role));
    const note = line.note && make("small", {}, line.note);
    lines.append(make("div.role", { title }, line.title ?? word(line.role), note), text);
  }
  const card = make(
    "article.card",
    {},
    cardHead(example, linked),
    example.note && make("p.muted", {}, example.note),
    lines,
    masks.length && !brief && blanksElement(masks),
  );
  card.dataset.key = example.key;
  return card;
}

// Scrolls each long line of some cards to the first token that matches one of the selectors.
function scrollLines(cards, ...selectors) {
  const top = (element) => element.getBoundingClientRect().top;
  for (const line of cards.querySelectorAll(".line")) {
    const token = selectors.map((selector) => line.querySelector(selector)).find(Boolean);
    if (token) line.scrollTop += top(token) - top(line) - line.clientHeight / 2;
  }
}

const dialog = make("dialog");
let justOpened = false;

function otherSteps(example) {
  // Unpaired answers may share an id, but the lines of chosen and rejected ones differ in title.
  const kind = ({ id, split, lines }) =>
    JSON.stringify([id, split, lines.find((line) => line.role === "labels")?.title]);
  const others = listed.filter((other) => other.id && kind(other) === kind(example));
  // A step may have it several times, as with the completions of one prompt.
  const byStep = new Map([...others, example].map((other) => [other.step, other]));
  const same = [...byStep.values()].sort((a, b) => a.step - b.step);
  const link = (other) =>
    other === example
      ? make("b", {}, count(other.step))
      : make("a", { href: exampleHref(other.key) }, count(other.step));
  const title = make("span.muted", {}, word("other_steps"));
  return same.length > 1 && make("p.other-steps", {}, title, same.map(link));
}

function showDialog(...content) {
  const close = labelled(make("button.close", { onclick: () => dialog.close() }, "✕"), "close");
  dialog.replaceChildren(make("div.sheet", {}, close, content));
  justOpened = true;
  if (dialog.open) close.focus();
  else dialog.showModal();
  dialog.querySelector(".marked")?.scrollIntoView({ block: "nearest" });
}

// Where to find an example that the page has no room for.
function elsewhere(id) {
  const command = make("code", {}, `analyze show --id ${shellWord(id)}`);
  return make("p", {}, word("not_on_page"), " ", command);
}

function openExample(key, marks = marksByKey.get(key)) {
  const example = exampleByKey.get(key);
  if (!example) return showDialog(elsewhere(key));
  const legend = example.targets.length && rankLegend();
  showDialog(cardElement(example, { marks, linked: false }), otherSteps(example), legend);
}

// A point of a scatter: the last occurrence of its example that the page holds, or else its text.
function openId(id) {
  const held = examples.filter((example) => example.id === id).sort((a, b) => b.step - a.step);
  if (held.length) return openExample(held[0].key);
  showDialog(make("p", {}, make("b", {}, id)), make("p.line", {}, mappedText(id)), elsewhere(id));
}

function mountExamples() {
  document.body.append(dialog);
  // The second half of a double click lands on whatever the first half opened.
  const swallow = (event) => {
    justOpened &&= event.detail > 1;
    if (!justOpened) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  };
  dialog.addEventListener("click", swallow, true);
  dialog.addEventListener("click", ({ target }) => target === dialog && dialog.close());
  for (const [slot, { key, marks }] of slots("excerpt")) {
    slot.append(cardElement(exampleByKey.get(key), { marks, brief: true }));
  }
  scrollLines(document.querySelector("header"), ".marked", ".differs", ".scored");
  // Each section explains the colours once, at its first example.
  for (const section of document.querySelectorAll("main > :is(header, section)")) {
    const card = section.querySelector(".excerpt-slot:has(.scored)");
    const row = card?.closest("section .columns");
    if (row) row.before(rankLegend([]));
    else card?.append(rankLegend([]));
  }
  for (const [slot, { pool }] of slots("example")) {
    slot.append(cardElement(unpack(JSON.parse(pool))[0], { linked: false }));
  }
}
