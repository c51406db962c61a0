document.addEventListener("click", async ({ target }) => {
  if (!target.matches(".copy")) return;
  const code = target.parentElement.querySelector("code, pre");
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    target.textContent = "Copied";
  } catch {
    target.textContent = "Selected: copy it with the keyboard";
  }
  target.addEventListener("blur", () => { target.textContent = "Copy"; }, { once: true });
});

// After Back, the browser restores the controls and tells nobody. It may do so just after this event.
addEventListener("pageshow", () => setTimeout(() => {
  for (const control of document.querySelectorAll("input:not([type=file]), select")) {
    if (control.matches("[type=checkbox], [type=radio]") && control.checked === control.defaultChecked) continue;
    for (const type of ["input", "change"]) control.dispatchEvent(new Event(type, { bubbles: true }));
  }
}));

// What is focused or linked to must not be scrolled under a sticky bar, however that wraps.
const bars = new ResizeObserver((changes) => {
  for (const { target } of changes) {
    const side = getComputedStyle(target).top === "auto" ? "bottom" : "top";
    document.documentElement.style.setProperty(`scroll-padding-${side}`, `${target.offsetHeight + 12}px`);
  }
});
for (const part of document.querySelectorAll("body > *, main > *")) {
  if (getComputedStyle(part).position === "sticky") bars.observe(part);
}
