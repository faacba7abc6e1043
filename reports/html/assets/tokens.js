// Examples, unpacked when first used, and their lines as running text coloured by rank.

const KINDS = { t: "text", p: "prompt", s: "special", _: "padding", m: "mask" };
// Beside targets, a longer stretch without any is folded down to its ends.
const FOLD = { over: 120, head: 30, tail: 50, aroundMark: 24 };
// From Arabic to Myanmar, and Khmer: letters change shape with their neighbours.
const JOINING = /[\u0600-\u109f\u1780-\u18af]/;
const tokenOf = new WeakMap();

class Example {
  constructor(packed, strings, order) {
    const blank = { key: "", id: "", split: "", group: "", bleu: null, generatedBleu: null };
    Object.assign(this, blank, packed, { strings, order });
    this.lines = packed.lines.map((line) => ({ pieces: {}, scores: {}, changes: {}, ...line }));
  }

  running(index) {
    const entry = this.strings[index];
    return typeof entry === "string" ? entry : entry[0];
  }

  alone(index) {
    const entry = this.strings[index];
    return typeof entry === "string" ? entry.replaceAll(" ", "␣") : entry[1];
  }

  tokens(line) {
    const { positions } = line;
    return line.texts.map((text, i) => ({
      text: this.running(text),
      alone: this.alone(line.pieces[i] ?? text),
      kind: KINDS[line.kinds[i]],
      position: typeof positions === "number" ? positions + i : (positions?.[i] ?? null),
      change: line.changes[i],
      score: line.scores[i] && this.score(line.scores[i]),
    }));
  }

  score([rank, probability, entropy, top, shares]) {
    const choices = () =>
      top.map((text, i) => [this.alone(text), shares[i] === null ? null : (shares[i] ?? 0) / 1e4]);
    return { rank, probability, entropy, choices };
  }

  get targets() {
    const scored = this.lines.map((line) => Object.values(line.scores));
    return scored.find((scores) => scores.length) ?? [];
  }

  // Mean negative log-likelihood; null without targets.
  get loss() {
    if (this.cachedLoss === undefined) {
      const losses = this.targets.map(([, p]) => -Math.log(Math.max(p ?? 0, 1e-45)));
      this.cachedLoss = losses.length ? losses.reduce((a, b) => a + b) / losses.length : null;
    }
    return this.cachedLoss;
  }

  contains(query) {
    this.searched ??= [
      this.id,
      ...this.lines.map((line) => line.texts.map((text) => this.running(text)).join("")),
    ].map(folded);
    return this.searched.some((text) => text.includes(query));
  }
}

const unpack = ({ examples, strings }) => examples.map((one, i) => new Example(one, strings, i));
const examples = unpack(readData("examples"));
const listed = examples.filter((example) => !example.unlisted);
const exampleByKey = new Map(examples.map((example) => [example.key, example]));

function bandClass(rank) {
  if (rank === null) return "band-none";
  const index = settings.bands.findIndex((highest) => rank <= highest);
  return `band-${index < 0 ? settings.bands.length : index}`;
}

function tokenElement(token, text) {
  const element = make(`span.token.${token.kind}`, {}, text);
  if (token.score) element.classList.add("scored", bandClass(token.score.rank));
  if (token.marked) element.classList.add("marked");
  if (token.change) element.classList.add(token.change);
  if (token.found) element.classList.add("found");
  tokenOf.set(element, token);
  return element;
}

function tokenElements(tokens) {
  const idle = (token) => ["padding", "special"].includes(token.kind) && !token.score;
  const same = (a, b) =>
    b && idle(b) && a.text === b.text && a.kind === b.kind && a.marked === b.marked;
  const fragment = document.createDocumentFragment();
  for (let i = 0; i < tokens.length;) {
    let end = i + 1;
    while (idle(tokens[i]) && same(tokens[i], tokens[end])) end++;
    const text = tokens[i].text + (end - i > 1 ? ` ×${count(end - i)}` : "");
    // The space before a word stays outside its colour, so that words stand apart.
    if (/^ \S/.test(text)) fragment.append(" ", tokenElement(tokens[i], text.slice(1)));
    else fragment.append(tokenElement(tokens[i], text));
    i = end;
  }
  return fragment;
}

function markFound(tokens, query) {
  const texts = tokens.map((token) => folded(token.text));
  const whole = texts.join("");
  let [start, match] = [0, whole.indexOf(query)];
  texts.forEach((text, i) => {
    while (match >= 0 && match + query.length <= start) match = whole.indexOf(query, match + 1);
    tokens[i].found = match >= 0 && match < start + text.length;
    start += text.length;
  });
}

// Which tokens stay in view: those near a mark or a match if there is one, else the targets.
function keptTokens(tokens, foldTargets) {
  const kept = tokens.map((token) => token.kind === "padding" || (!foldTargets && !!token.score));
  tokens.forEach((token, i) => {
    if (token.marked || token.found || token.change === "differs") {
      kept.fill(true, Math.max(0, i - FOLD.aroundMark), i + FOLD.aroundMark + 1);
    }
  });
  return kept;
}

function foldButton(tokens) {
  const button = make("button.fold", {}, word("more_tokens", { n: tokens.length }));
  button.onclick = () => {
    moveFocus(button.parentElement);
    button.replaceWith(tokenElements(tokens));
  };
  return button;
}

function lineElement(tokens, { brief = false }) {
  const line = make(tokens.some(({ text }) => JOINING.test(text)) ? "div.line.joined" : "div.line");
  const kept = keptTokens(tokens, brief);
  for (let start = 0; start < tokens.length;) {
    let end = start;
    while (end < tokens.length && kept[end] === kept[start]) end++;
    const run = tokens.slice(start, end);
    if (kept[start] || run.length <= FOLD.over) line.append(tokenElements(run));
    else {
      line.append(
        tokenElements(run.slice(0, FOLD.head)),
        foldButton(run.slice(FOLD.head, -FOLD.tail)),
        tokenElements(run.slice(-FOLD.tail)),
      );
    }
    start = end;
  }
  if (tokens.some((token) => token.score)) line.tabIndex = 0;
  return line;
}

function rankLegend(names = ["prompt", "special", "padding"]) {
  const bands = settings.bandNames.map((name, i) => make(`span.key.band-${i}`, {}, name));
  const kinds = names.map((name) => make(`span.key.${name}`, {}, word(name)));
  return make("p.rank-legend", {}, make("span.muted", {}, word("label_rank")), bands, kinds);
}
