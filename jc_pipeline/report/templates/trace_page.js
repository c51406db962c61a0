const byId = (id) => document.getElementById(id);
const boxes = [...document.querySelectorAll("[data-choice]")];

function showCommand() {
  const ticked = new Set(boxes.filter((box) => box.checked && !box.disabled).map((box) => box.dataset.quoted));
  byId("command").textContent = [byId("command").dataset.start, ...ticked].join(" ");
  byId("approving").hidden = ticked.size === 0;
  byId("hint").hidden = ticked.size > 0;
}

for (const box of boxes) {
  box.addEventListener("change", () => {
    for (const twin of boxes) if (twin.dataset.choice === box.dataset.choice) twin.checked = box.checked;
    showCommand();
  });
}

byId("other")?.addEventListener("change", ({ target }) => { byId("showing").textContent = target.value; });

byId("every")?.addEventListener("change", (event) => byId("steps").classList.toggle("every", event.target.checked));

byId("expand").addEventListener("click", (event) => {
  const open = event.target.textContent === "Expand all";
  for (const step of document.querySelectorAll(".step")) step.open = open;
  event.target.textContent = open ? "Collapse all" : "Expand all";
});
