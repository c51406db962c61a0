const showOnly = (panels, shown) => panels.forEach((panel, index) => { panel.hidden = index !== shown; });

const budget = document.getElementById("budget");
budget?.addEventListener("change", () => showOnly(document.querySelectorAll(".at-budget"), budget.selectedIndex));

// As `usd` in core/figures.py.
function usd(size) {
  const places = size >= 100 || size === 0 ? 0 : size >= 0.1 ? 2 : Math.min(8, 1 - Math.floor(Math.log10(size)));
  return `$${size.toLocaleString("en-US", { minimumFractionDigits: places, maximumFractionDigits: places })}`;
}

document.getElementById("monthly")?.addEventListener("input", ({ target: { valueAsNumber: typed } }) => {
  const tasks = Math.round(typed);
  for (const card of document.querySelectorAll(".monthly")) {
    card.hidden = !(tasks > 0);
    if (card.hidden) continue;
    const [value, label] = card.children;
    const money = Math.abs(card.getAttribute("data-per-1000") * tasks / 1000);
    value.textContent = value.textContent.replace(/\$.*/, () => usd(money));
    label.textContent = label.textContent.replace(/[\d,]{2,}|\d/, tasks.toLocaleString("en-US"));
  }
});

for (const explorer of document.querySelectorAll(".explorer")) {
  const slider = explorer.querySelector("input");
  const readings = explorer.querySelectorAll(".reading");
  const dots = explorer.querySelectorAll("[data-certified]");
  const show = () => {
    const shown = slider.valueAsNumber;
    showOnly(readings, shown);
    dots.forEach((dot, index) => dot.classList.toggle("picked", index === shown));
    const [threshold, routed] = readings[shown].querySelectorAll("dd");
    const status = readings[shown].querySelector(".badge");
    slider.ariaValueText = `${threshold.textContent}, ${routed.textContent} routed. ${status.textContent}`;
  };
  slider.addEventListener("input", show);
  dots.forEach((dot, index) => dot.addEventListener("click", () => { slider.value = index; show(); }));
  show();
}

for (const walks of document.querySelectorAll(".walks")) {
  const menu = walks.querySelector("select");
  menu.addEventListener("change", () => showOnly(walks.querySelectorAll(".walk"), menu.selectedIndex));
}

// On a phone, a wide table's cells are stacked, each with its heading.
for (const cell of document.querySelectorAll(".wide td")) {
  cell.dataset.heading = cell.closest("table").tHead.rows[0].cells[cell.cellIndex].textContent;
  cell.classList.toggle("blank", cell.textContent.trim() === "–");
}

let openedForPrint = [];
addEventListener("beforeprint", () => {
  openedForPrint = [...document.querySelectorAll("details:not([open])")];
  openedForPrint.forEach((details) => { details.open = true; });
});
addEventListener("afterprint", () => openedForPrint.forEach((details) => { details.open = false; }));
