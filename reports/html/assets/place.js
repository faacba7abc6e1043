// The reader's place: what is in view, unfolded, searched for and zoomed into.

const LANDMARKS = "section, h3, p, .chart, .card, details, .scroll, tr";
const CONTROLS = "a, button, input, select, summary, [tabindex]";
// The parts of the page that have a `state`, by address.
const stateful = new Map();

// An element's section and number there, which still hold when the sections above have grown.
function addressOf(element) {
  const scope = element.closest("section[id], header[id]") ?? document.body;
  const hasState = element.matches("[data-part], .switch");
  const selector = hasState ? `.${element.classList[0]}` : element.localName;
  return [scope.id, selector, [...scope.querySelectorAll(selector)].indexOf(element)];
}

function elementAt([id, selector, index]) {
  const scope = id ? document.getElementById(id) : document.body;
  return index < 0 ? scope : scope?.querySelectorAll(selector)[index];
}

const remember = (slot, part) => stateful.set(String(addressOf(slot)), part);

function currentPlace() {
  const top = (element) => element.getBoundingClientRect().top;
  const inView = (element) => top(element) >= 0 && element.checkVisibility();
  const landmarks = [...document.querySelector("main").querySelectorAll(LANDMARKS)];
  const landmark = scrollY > 0 && (landmarks.find(inView) ?? landmarks.at(-1));
  const focused = document.activeElement.closest(`main :is(${CONTROLS})`);
  return {
    scrollY,
    landmark: landmark && [addressOf(landmark), top(landmark)],
    focused: focused && addressOf(focused),
    unfolded: [...document.querySelectorAll("details[open]")].map(addressOf),
    steps: { ...stepAxis },
    parts: [...stateful].map(([address, part]) => [address, part.state]),
  };
}

function returnTo({ scrollY: scrolled, landmark, focused, unfolded, steps, parts: states }) {
  const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
  const open = new Set(unfolded.map(elementAt));
  for (const fold of document.querySelectorAll("details")) fold.open = open.has(fold);
  if (!same(stepAxis, steps)) {
    Object.assign(stepAxis, steps);
    redraw(stepCharts());
  }
  for (const [address, state] of states) {
    const part = stateful.get(address);
    if (part && !same(part.state, state)) part.state = state;
  }
  fitTables();
  const element = focused && elementAt(focused);
  if (element) moveFocus(element);
  const mark = landmark && elementAt(landmark[0]);
  scrollTo(0, mark ? scrollY + mark.getBoundingClientRect().top - landmark[1] : scrolled);
}
