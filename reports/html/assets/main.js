// Theme and navigation, and the start of everything.

function watchTheme() {
  const dark = matchMedia("(prefers-color-scheme: dark)");
  const { style } = document.documentElement;
  style.colorScheme = memory.theme ?? "";
  dark.addEventListener("change", () => redraw());
  document.getElementById("theme").onclick = () => {
    const isDark = style.colorScheme ? style.colorScheme === "dark" : dark.matches;
    style.colorScheme = memory.theme = isDark ? "light" : "dark";
    redraw();
  };
}

function watchSections() {
  const links = [...document.querySelectorAll("nav a")];
  const sections = [...document.querySelectorAll("main > header, main > section")];
  const update = () => {
    const passed = (section) => section.getBoundingClientRect().top < innerHeight / 3;
    const current = Math.max(0, sections.findLastIndex(passed));
    if (links[current].classList.contains("current")) return;
    links.forEach((link, i) => link.classList.toggle("current", i === current));
    // On a phone the links scroll sideways.
    links[current].parentElement.scrollLeft = links[current].offsetLeft - innerWidth / 3;
  };
  addEventListener("scroll", update, { passive: true });
  update();
}

mountExamples();
mountExplorer();
mountTables();
mountSwitches();
mountCharts();
watchTokens();
watchTheme();
watchLinks();
watchSections();
watchEdition();
