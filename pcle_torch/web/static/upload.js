// The first page: takes a chosen or dropped file, shows how far it has come, and opens its answer.
import { Job } from "./job.js";
import { typedScale } from "./scale.js";

const [drop, input, progress, problem, form] = ["drop", "file", "progress", "problem", "scale"].map((id) => document.getElementById(id));
let running = null;

function show(doing, share) {
  progress.querySelector("span").textContent = `${doing}…`;
  const bar = progress.querySelector("progress");
  if (share === null) bar.removeAttribute("value");
  else bar.value = share;
}

function complain(message) {
  problem.textContent = message ?? "";
  problem.hidden = !message;
}

async function follow(job) {
  running = job;
  complain(null);
  show(job.plan.name, null);
  progress.hidden = false;
  input.disabled = true;
  const { view, error } = await job.run();
  running = null;
  progress.hidden = true;
  input.disabled = false;
  complain(error);
  if (view) location.href = view;
}

function refusal(files, isFolder) {
  const limit = Number(input.dataset.limitMb);
  if (running) return `${running.plan.name} is still being examined. Wait for it, or cancel it.`;
  if (files.length > 1) return "Drop one file at a time.";
  if (isFolder) return `${files[0].name} is a folder. Open it, and drop one video or image from it.`;
  if (files[0].size > limit * 1e6) return `${files[0].name} is over the limit of ${limit} MB.`;
  return null;
}

function take(files, isFolder = false) {
  if (!files.length) return;
  const why = refusal(files, isFolder);
  if (why) complain(why);
  else follow(new Job({ name: files[0].name, file: files[0], scale: typedScale(form) }, show));
  input.value = "";
}

input.addEventListener("change", () => take([...input.files]));
form?.addEventListener("submit", (event) => event.preventDefault());
document.getElementById("cancel").addEventListener("click", () => running?.cancel());
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    event.preventDefault();
    drop.classList.toggle("over", name === "dragover");
    if (name !== "drop") return;
    const { files, items } = event.dataTransfer;
    take([...files], [...items].some((item) => item.webkitGetAsEntry()?.isDirectory));
  });
}

const interrupted = Job.interrupted(show);
if (interrupted) follow(interrupted);
