// A choice of one option among several, such as a checkpoint.

class Switch {
  constructor(element) {
    this.box = element.querySelector("select");
    this.panels = [...element.querySelectorAll(":scope > div")];
    this.box.onchange = () => (this.state = this.box.value);
    remember(element, this);
  }

  get state() {
    return this.box.value;
  }

  // By title, since a live page gains options.
  set state(title) {
    if ([...this.box.options].some(({ value }) => value === title)) this.box.value = title;
    this.panels.forEach((panel, i) => (panel.hidden = i !== this.box.selectedIndex));
    this.panels[this.box.selectedIndex].querySelectorAll(".scroll").forEach(fitTable);
  }
}

function mountSwitches() {
  for (const element of document.querySelectorAll(".switch")) new Switch(element);
}
