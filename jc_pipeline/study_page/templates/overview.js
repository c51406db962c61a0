const main = document.querySelector("main");
const trouble = document.getElementById("trouble");
const UNREACHABLE = "This page is out of date: jcp ui cannot be reached.";
const served = new Map([...main.children].map((section) => [section.id, section.outerHTML]));
const edited = () => [...main.querySelectorAll(".choice input:checked")].filter((radio) => !radio.defaultChecked);
const choiceOf = (radio) => radio.closest(".choice").dataset.choice;

function say(text) {
  trouble.textContent = text;
  trouble.hidden = !text;
}

function mark(decisions) {
  for (const radio of main.querySelectorAll(".choice input")) {
    if (decisions.get(choiceOf(radio)) === radio.value) radio.checked = true;
  }
  main.querySelector("#save")?.toggleAttribute("disabled", !edited().length);
}

// Only sections that changed are replaced, and decisions that are not saved yet carry over.
async function refresh() {
  const reply = await fetch(`/study/?unless=${main.dataset.stamp}`);
  if (reply.status !== 200) return;
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main");
  if (fresh.children.length !== main.children.length) return location.reload();
  const unsaved = new Map(edited().map((radio) => [choiceOf(radio), radio.value]));
  main.dataset.stamp = fresh.dataset.stamp;
  for (const section of [...fresh.children]) {
    if (served.get(section.id) === section.outerHTML) continue;
    served.set(section.id, section.outerHTML);
    document.getElementById(section.id).replaceWith(section);
  }
  mark(unsaved);
}

async function change(work) {
  try {
    await work();
    say("");
    main.dataset.stamp = "";
    await refresh();
    scrollTo({ top: 0 });
  } catch (error) {
    say(error.message);
  }
}

function save() {
  const decisions = { approve: [], reject: [], undecide: [] };
  for (const radio of edited()) decisions[radio.value].push(choiceOf(radio));
  return post("approvals", JSON.stringify(decisions));
}

async function upload(files) {
  for (const file of files) await post(`exports?${new URLSearchParams({ name: file.name })}`, file);
}

main.addEventListener("click", ({ target }) => {
  if (target.id === "approve-rest") {
    mark(new Map([...main.querySelectorAll("[value=undecide]:checked")].map((radio) => [choiceOf(radio), "approve"])));
  }
  if (target.matches("#approve-rest, #save")) change(save);
  if (target.matches("[data-again]")) change(() => post("again"));
});
main.addEventListener("change", ({ target }) => {
  if (target.type === "file") change(() => upload([...target.files]));
  else mark(new Map());
});
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  const files = [...event.dataTransfer.files];
  const hasFolder = [...event.dataTransfer.items].some((item) => item.webkitGetAsEntry()?.isDirectory);
  if (hasFolder) say("Drop the files themselves, or copy the folder to exports/.");
  else change(() => upload(files));
});

(async function watch() {
  try {
    if (!document.hidden) await refresh();
    if (trouble.textContent === UNREACHABLE) say("");
  } catch {
    say(UNREACHABLE);
  }
  setTimeout(watch, 1000);
})();
