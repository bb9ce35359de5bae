// Sends a chosen or dropped file, shows how far it has come, and opens its page.
const drop = document.getElementById("drop");
const input = document.getElementById("file");
const progress = document.getElementById("progress");
const problem = document.getElementById("problem");
const UNREACHABLE = "The app does not answer. Check that it is still running.";

function show(doing, share) {
  progress.hidden = false;
  progress.querySelector("span").textContent = `${doing}…`;
  const bar = progress.querySelector("progress");
  if (share === null) bar.removeAttribute("value");
  else bar.value = share;
}

// fetch cannot report how much has been sent.
function post(file) {
  const query = new URLSearchParams({ name: file.name });
  const pixelSize = document.getElementById("pixel-size")?.value;
  if (pixelSize) query.set("pixel_size_um", pixelSize);
  const field = document.getElementById("field-width")?.value;
  if (field) query.set("field_um", field);
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("POST", `/uploads?${query}`);
    request.responseType = "json";
    request.upload.onprogress = (event) => show(`Sending ${file.name}`, event.loaded / (event.total || 1));
    request.onloadend = () => resolve(request.response ?? { error: UNREACHABLE });
    request.send(file);
  });
}

async function examine(file) {
  const limit = Number(input.dataset.limitMb);
  if (file.size > limit * 1e6) return { error: `${file.name} is over the limit of ${limit} MB.` };
  show(`Sending ${file.name}`, 0);
  let state = await post(file);
  const address = state.status;
  while (!state.error && !state.view) {
    if (state.doing) show(state.doing, state.share);
    await new Promise((resolve) => setTimeout(resolve, 200));
    state = await fetch(address).then((answer) => answer.json()).catch(() => ({ error: UNREACHABLE }));
  }
  return state;
}

async function search(files) {
  if (!files.length || input.disabled) return;
  problem.hidden = input.disabled = true;
  const state = files.length > 1 ? { error: "Drop one file at a time." } : await examine(files[0]);
  input.disabled = false;
  input.value = "";
  progress.hidden = true;
  problem.textContent = state.error ?? "";
  problem.hidden = !state.error;
  if (state.view) location.href = state.view;
}

input.addEventListener("change", () => search(input.files));
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    event.preventDefault();
    drop.classList.toggle("over", name === "dragover");
    if (name === "drop") search(event.dataTransfer.files);
  });
}
