const byId = (id) => document.getElementById(id);
const boxes = [...document.querySelectorAll("[data-choice]")];

function showCommand() {
  const ticked = new Set(boxes.filter((box) => box.checked && !box.disabled).map((box) => box.dataset.choice));
  byId("command").textContent = `jcp approve ${[...ticked].join(" ")}${byId("command").dataset.study}`;
  byId("command").hidden = byId("copy").hidden = ticked.size === 0;
  byId("hint").hidden = ticked.size > 0;
  byId("copy").textContent = "Copy";
}

for (const box of boxes) {
  box.addEventListener("change", () => {
    for (const twin of boxes) if (twin.dataset.choice === box.dataset.choice) twin.checked = box.checked;
    showCommand();
  });
}

byId("copy")?.addEventListener("click", async () => {
  getSelection().selectAllChildren(byId("command"));
  try {
    await navigator.clipboard.writeText(byId("command").textContent);
    byId("copy").textContent = "Copied";
  } catch {
    byId("copy").textContent = "Selected: copy it with the keyboard";
  }
});

byId("every")?.addEventListener("change", (event) => byId("steps").classList.toggle("every", event.target.checked));

byId("expand").addEventListener("click", (event) => {
  const open = event.target.textContent === "Expand all";
  for (const step of document.querySelectorAll(".step")) step.open = open;
  event.target.textContent = open ? "Collapse all" : "Expand all";
});
