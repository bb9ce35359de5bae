const base = location.pathname;
const [board, problem, large] = ["board", "problem", "large"].map((id) => document.getElementById(id));
const [undoButton, skipButton] = ["undo", "skip"].map((id) => document.getElementById(id));
const SCORES = { 1: -2, 2: -1, 3: 1, 4: 2 };
const LINGER = 400; // ms that a finished set stays, so that a double click cannot rate the next

let round = null, last = null, active = null, candidates = [];
let queue = Promise.resolve(), changing = false;

async function ask(method, path) {
  const response = await fetch(base + path, { method }).catch(() => {
    throw new Error("The app does not answer. Try again in a moment.");
  });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.error ?? "The app could not do this.");
  return answer;
}

// Requests go one at a time, in the order of the rater's actions.
function inTurn(action, failure) {
  problem.hidden = true;
  queue = queue.then(action).catch((error) => {
    problem.textContent = `${failure} ${error.message}`;
    problem.hidden = false;
  }).then(paint);
  paint();
}

function change(action, failure) {
  if (changing) return;
  changing = true;
  inTurn(async () => {
    try {
      await action();
      show(await ask("POST", "/next"));
    } finally {
      changing = false;
    }
  }, failure);
}

function count(state) {
  last = state.last;
  document.getElementById("done").textContent = state.done.toLocaleString("en");
}

const firstOpen = () => candidates.find((each) => (each.sent ?? each.score) === null);

function paint() {
  for (const each of candidates) {
    each.panel.classList.toggle("active", each === active);
    for (const button of each.panel.querySelectorAll("[data-score]")) {
      button.setAttribute("aria-pressed", Number(button.dataset.score) === each.score);
      button.classList.toggle("sent", Number(button.dataset.score) === each.sent);
    }
  }
  board.setAttribute("aria-busy", changing);
  undoButton.disabled = !last;
  skipButton.disabled = !round;
}

function rate(candidate, score) {
  if (changing || !candidate) return;
  const address = `/rounds/${round}/${candidate.slot}?score=${score}`;
  candidate.sent = score;
  active = firstOpen();
  inTurn(async () => {
    try {
      count(await ask("PUT", address));
      candidate.score = score;
    } catch (error) {
      active = candidate;
      throw error;
    } finally {
      if (candidate.sent === score) candidate.sent = null;
    }
  }, "Your rating was not saved.");
  if (!active) {
    change(() => new Promise((resolve) => setTimeout(resolve, LINGER)).then(() => {
      if (firstOpen()) throw new Error("Give it again when the app answers.");
    }), "The set cannot be finished yet: a rating may not be saved.");
  }
}

function undo() {
  change(async () => last && count(await ask("DELETE", `/rounds/${last.join("/")}`)), "Undo failed.");
}

function fill(pane, noun, total, address) {
  if (!total) return pane.remove();
  const media = pane.firstElementChild;
  media.src = address(0);
  if (total === 1) return;
  const pager = pane.appendChild(document.createElement("button"));
  let number = 0;
  const label = () => (pager.textContent = `${noun} ${number + 1} of ${total} ›`);
  pager.className = "pager";
  pager.onclick = () => {
    number = (number + 1) % total;
    media.src = address(number);
    label();
  };
  label();
}

function panelOf({ slot, mosaics, videos }) {
  const panel = document.getElementById("case").content.firstElementChild.cloneNode(true);
  const address = `${base}/rounds/${round}/${slot}`, image = panel.querySelector("img");
  const title = slot ? `Candidate ${"ABC"[slot - 1]}` : "Reference";
  panel.querySelector("h2").textContent = title;
  panel.querySelector(".scale").setAttribute("aria-label", title);
  panel.querySelector("video").muted = true;
  fill(panel.querySelector(".mosaics"), "Mosaic", mosaics, (n) => `${address}/mosaics/${n}.jpg`);
  fill(panel.querySelector(".videos"), "Video", videos, (n) => `${address}/videos/${n}.mp4`);
  image.onclick = () => {
    large.firstElementChild.src = image.src;
    large.showModal();
  };
  if (!slot) {
    panel.classList.add("reference");
    panel.querySelector(".scale").replaceChildren("Compare each candidate with this.");
  }
  return panel;
}

function show(state) {
  count(state);
  const kept = state.round === round ? [...board.children] : [];
  round = board.dataset.round = state.round ?? "";
  const same = kept.length === state.slots.length;
  const cases = state.slots.map((each, i) => ({ ...each, panel: same ? kept[i] : panelOf(each) }));
  if (!same) {
    // A video that is only taken out of the page keeps its connection, and there are just six.
    for (const video of board.querySelectorAll("video")) {
      video.removeAttribute("src");
      video.load();
    }
  }
  if (!same || !round) board.replaceChildren(...cases.map((each) => each.panel));
  candidates = cases.slice(1);
  for (const each of candidates) {
    for (const button of each.panel.querySelectorAll("[data-score]")) {
      button.onclick = () => rate(each, Number(button.dataset.score));
    }
  }
  active = firstOpen();
  document.getElementById("finished").hidden = Boolean(round);
}

document.addEventListener("keydown", (event) => {
  if (event.repeat || event.altKey || large.open) return;
  const key = event.key.toLowerCase(), held = event.ctrlKey || event.metaKey;
  const digit = /^(Digit|Numpad)([1-4])$/.exec(event.code)?.[2] ?? key;
  const step = { arrowleft: -1, arrowright: 1 }[key];
  if (held ? key === "z" : key === "u" || key === "backspace") undo();
  else if (!held && digit in SCORES) rate(active, SCORES[digit]);
  else if (!held && step && event.target.tagName !== "VIDEO") {
    active = candidates.at((candidates.indexOf(active) + step) % candidates.length);
    paint();
  } else return;
  event.preventDefault();
});
large.onclick = () => large.close();
undoButton.onclick = undo;
skipButton.onclick = () => change(() => ask("DELETE", `/rounds/${round}`), "The set was not skipped.");
change(() => {}, "Nothing can be shown.");
