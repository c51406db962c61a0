const showOnly = (panels, shown) => panels.forEach((panel, index) => { panel.hidden = index !== shown; });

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

let openedForPrint = [];
addEventListener("beforeprint", () => {
  openedForPrint = [...document.querySelectorAll("details:not([open])")];
  openedForPrint.forEach((details) => { details.open = true; });
});
addEventListener("afterprint", () => openedForPrint.forEach((details) => { details.open = false; }));
