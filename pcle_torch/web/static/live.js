// Asks for the newest update several times a second, and shows it.
const PAUSE = 150, PATIENCE = 3000; // milliseconds
const LOST = { // the timeline and its findings stay
  state: "lost",
  title: "Stopped: the app does not answer",
  parts: { warnings: "", findings: "", neighbours: "" },
};
const element = (id) => document.getElementById(id);
const thumbnails = new Map();

// Nothing is cached, so a picture that was loaded once is moved into the new markup.
function fill(id, markup) {
  const template = document.createElement("template");
  template.innerHTML = markup; // escaped by the server
  for (const image of template.content.querySelectorAll("img")) {
    const address = image.getAttribute("src");
    const known = thumbnails.get(address) ?? image;
    if (known !== image) image.replaceWith(known);
    thumbnails.delete(address);
    thumbnails.set(address, known);
  }
  while (thumbnails.size > 200) thumbnails.delete(thumbnails.keys().next().value);
  for (const link of template.content.querySelectorAll("a")) link.target = "_blank";
  element(id).replaceChildren(template.content);
}

const filled = {};
let pressed = false; // a card that is replaced under the pointer would lose its click
for (const name of ["pointerdown", "pointerup", "pointercancel"]) {
  document.addEventListener(name, (event) => { pressed = name === "pointerdown" && event.button === 0; });
}

function show(now) {
  element("live").dataset.state = now.state;
  if (element("state").textContent !== now.title) element("state").textContent = now.title;
  element("figures").textContent = now.figures ?? "";
  element("about").textContent = now.about ?? "";
  if (element("problem").textContent !== (now.problem ?? "")) element("problem").textContent = now.problem ?? "";
  element("problem").hidden = !now.problem;
  element("replay").hidden = !now.replay;
  element("canvas").hidden = !now.picture;
  if (now.picture) {
    if (element("mosaic").src !== now.picture) element("mosaic").src = now.picture;
    const [left, top, right, bottom] = now.window;
    const box = { x: left, y: top, width: now.state === "ended" ? 0 : right - left, height: bottom - top };
    for (const [name, share] of Object.entries(box)) element("window").setAttribute(name, share);
    element("shade").setAttribute("d", `M0,0 H1 V1 H0 Z M${left},${top} H${right} V${bottom} H${left} Z`);
  }
  for (const [id, markup] of Object.entries(now.parts ?? {})) {
    if (filled[id] !== markup && !(pressed && id === "neighbours")) fill(id, (filled[id] = markup));
  }
}

async function follow() {
  const now = await fetch("/live/now", { signal: AbortSignal.timeout(PATIENCE) })
    .then((answer) => (answer.ok ? answer.json() : LOST))
    .catch(() => LOST);
  show(now);
  setTimeout(follow, now === LOST || now.state === "ended" ? 500 : PAUSE);
}

// If the request fails, the next update brings the button back.
element("replay").addEventListener("click", () => {
  element("replay").hidden = true;
  fetch("/live/replay", { method: "POST" }).catch(() => {});
});

follow();
