// Links, and the browser's history. Back, Forward and a reload return to the reader's place.

// A notebook's frame has no address of its own: a plain link there would load the notebook.
const framed = location.protocol === "about:";
const MEMORY = `ranklens ${location.pathname}`;

// A sandboxed frame has no storage, nor has a browser that blocks it.
function withStorage(action) {
  try {
    return action(sessionStorage);
  } catch {
    return null;
  }
}

// The theme, and the place at each entry of the history. It lasts as long as the tab.
const memory = withStorage((storage) => JSON.parse(storage.getItem(MEMORY))) ?? { places: {} };
// `depth` counts the entries since the page last showed no dialog.
let entry = null;

const isDialog = (hash) => /^#(example|id)=/.test(hash);
const entryAfter = (previous, hash) => ({
  id: Math.random().toString(36).slice(2),
  depth: isDialog(hash) ? (previous?.depth ?? 0) + 1 : 0,
});

function follow(hash) {
  const asked = Object.fromEntries(new URLSearchParams(hash.slice(1)));
  if ("example" in asked) {
    const positions = asked.marks?.split(",").map(Number);
    return openExample(asked.example, positions && { positions });
  }
  if ("id" in asked) return openId(asked.id);
  dialog.close();
  if ("step" in asked || "group" in asked) {
    const step = /^\d+$/.test(asked.step) ? Number(asked.step) : null;
    return explorer?.open(step, asked.split, asked.group);
  }
  const element = document.getElementById(Object.keys(asked)[0]);
  if (!element) return;
  for (let fold = element; (fold = fold.parentElement.closest("details"));) fold.open = true;
  moveFocus(element);
  element.scrollIntoView();
}

function leave() {
  if (entry) memory.places[entry.id] = currentPlace();
}

function navigate(hash) {
  // The same link again is a new entry too: the reader has moved since its last use.
  if (!framed && !(isDialog(hash) && hash === location.hash)) {
    leave();
    history.pushState((entry = entryAfter(entry, hash)), "", hash);
  }
  follow(hash);
}

function replaceAddress(hash) {
  if (!framed) history.replaceState(entry, "", hash);
}

function arrive() {
  entry = history.state ?? entryAfter(entry, location.hash);
  history.replaceState(entry, "");
  const place = memory.places[entry.id];
  if (!isDialog(location.hash)) dialog.close();
  if (place) returnTo(place);
  if (!place || isDialog(location.hash)) follow(location.hash);
}

function watchLinks() {
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    navigate(link.getAttribute("href"));
  });
  if (framed) return;
  history.scrollRestoration = "manual";
  addEventListener("popstate", () => {
    leave();
    arrive();
  });
  addEventListener("pagehide", () => {
    leave();
    withStorage((storage) => storage.setItem(MEMORY, JSON.stringify(memory)));
  });
  // Closing is going back, so that Back never reopens a dialog.
  dialog.addEventListener("close", () => !dialog.open && entry.depth && history.go(-entry.depth));
  const { hash } = location;
  if (history.state || !isDialog(hash)) return arrive();
  // A link straight to an example needs the bare page beneath it, to close onto.
  history.replaceState(null, "", location.href.split("#")[0]);
  arrive();
  navigate(hash);
}
