async function post(path, body) {
  const reply = await fetch(`/study/${path}`, { method: "POST", body }).catch(() => {
    throw new Error("Nothing was saved: jcp ui cannot be reached.");
  });
  if (reply.ok) return;
  const said = await reply.json().catch(() => ({}));
  throw new Error(said.error ?? `Nothing was saved: the server answered ${reply.status}.`);
}
