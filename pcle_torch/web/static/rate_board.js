// The panels of one set: their mosaics and videos, and whether those have loaded.
const board = document.getElementById("board"), large = document.getElementById("large");
let built = "";

const panelAt = (slot) => board.querySelector(`.case[data-slot="${slot}"]`);

function setLengths(element, lengths) {
  for (const [name, value] of Object.entries(lengths)) element.style.setProperty(`--${name}`, value);
}

// Give a pane the first of `total` pictures or videos, and a button for the next.
function fill(pane, noun, total, load, changed) {
  const media = pane.firstElementChild, pager = document.createElement("button");
  let number = 0;
  const enter = (state) => {
    pane.dataset.state = state;
    changed();
  };
  const open = () => {
    pane.dataset.state = total ? "loading" : "absent";
    pager.textContent = `${noun} ${number + 1} of ${total} ›`;
    if (total) load(media, number);
  };
  media.onload = media.onloadeddata = () => enter("shown");
  media.onerror = () => enter("failed");
  pane.querySelector(".failed button").onclick = open;
  pager.className = "pager";
  pager.onclick = () => {
    number = (number + 1) % total;
    open();
  };
  if (total > 1) pane.append(pager);
  open();
}

function panelOf(address, { slot, mosaics, videos }, set, changed) {
  const panel = document.getElementById("case").content.firstElementChild.cloneNode(true);
  const title = slot ? `Candidate ${"ABC"[slot - 1]}` : "Reference";
  const [pane, scale] = [".mosaics", ".scale"].map((name) => panel.querySelector(name));
  panel.dataset.slot = slot;
  panel.querySelector("h2").textContent = title;
  panel.querySelector(".ruler").textContent = set.bar[0];
  panel.querySelector("video").muted = true;
  scale.setAttribute("aria-label", title);
  setLengths(pane, { "set-width": set.extent[0], "set-height": set.extent[1], bar: set.bar[1] });
  fill(pane, "Mosaic", mosaics.length, (image, number) => {
    setLengths(pane, { width: mosaics[number][0], height: mosaics[number][1] });
    image.src = `${address}/${slot}/mosaics/${number}.jpg`;
  }, changed);
  fill(panel.querySelector(".videos"), "Video", videos, (video, number) => {
    video.src = `${address}/${slot}/videos/${number}.mp4`;
  }, changed);
  panel.querySelector(".videos").hidden = !set.slots.some((each) => each.videos);
  pane.firstElementChild.onclick = () => enlarge(pane);
  if (!slot) {
    panel.classList.add("reference");
    scale.replaceChildren("Compare each candidate with this.");
  }
  return panel;
}

function enlarge(pane) {
  large.replaceChildren(pane.cloneNode(true));
  large.showModal();
}

// Put a set on the board, unless it is there. `changed` is called as its pictures load or fail.
export function build(round, set, changed) {
  const wanted = set ? `${round} ${set.slots.map((each) => each.slot)}` : "";
  if (wanted === built) return;
  built = wanted;
  // A video that is only taken out of the page keeps its connection, and there are just six.
  for (const video of board.querySelectorAll("video")) {
    video.removeAttribute("src");
    video.load();
  }
  large.close();
  const address = `${location.pathname}/rounds/${round}`;
  board.dataset.round = set ? round : "";
  board.replaceChildren(...(set?.slots ?? []).map((each) => panelOf(address, each, set, changed)));
}

// "loading", "shown" or "failed".
export const pictureAt = (slot) => panelAt(slot).querySelector(".mosaics").dataset.state;

export function mark({ slot, score }, active, enabled) {
  panelAt(slot).classList.toggle("active", active);
  for (const button of panelAt(slot).querySelectorAll("[data-score]")) {
    button.setAttribute("aria-pressed", Number(button.dataset.score) === score);
    button.disabled = !enabled;
  }
}

large.onclick = () => large.close();
