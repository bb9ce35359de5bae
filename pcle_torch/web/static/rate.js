// A rater's page shows the app's latest answer, with the actions that are still queued laid over it.
import { build, mark, pictureAt } from "./rate_board.js";
import { Queue } from "./rate_queue.js";

const element = (id) => document.getElementById(id);
const SCORES = { 1: -2, 2: -1, 3: 1, 4: 2 };
const LINGER = 400; // ms that a finished set stays, so that a double click cannot reach the next
const PAUSE = 1200; // ms of an empty board after a refusal, so that keys meant for the old one do nothing
const WAITING = "Whatever is not saved yet is kept in this browser, and is sent as soon as the app takes it.";
const REFUSED = "Your last input was left out, since this page was behind: the link was used elsewhere, " +
  "or the set was withdrawn. The page is up to date again.";

let sets = {}, history = []; // as they will be once the queue is empty
let round = null, active = null; // the set on the board, and the slot that the keys rate
let known = null; // the slot whose rating was undone: it can be corrected while its pictures load again
let lingering = null, notice = "";

const isOpen = (pair) => pair.score === null && !pair.skipped;
const pairsOf = (key) => sets[key]?.slots.slice(1) ?? [];
const pairAt = (slot, key = round) => pairsOf(key).find((pair) => pair.slot === slot);
const lastStep = () => (lingering && !round ? undefined : history.at(-1));
const firstOpen = () => pairsOf(round).find(isOpen)?.slot ?? null;

// What the store does with an action: see rating/actions.py.
function apply({ id, kind, round: key, slot, score, undoes }) {
  if (kind === "undo") {
    if (history.at(-1)?.id !== undoes) return;
    const step = history.pop();
    for (const [slot, score] of step.before) Object.assign(pairAt(slot, step.round), { score, skipped: false });
    return;
  }
  const pairs = pairsOf(key).filter((pair) => (kind === "skip" ? isOpen(pair) : pair.slot === slot));
  if (pairs.length) history.push({ id, round: key, before: pairs.map((pair) => [pair.slot, pair.score]) });
  for (const pair of pairs) Object.assign(pair, kind === "skip" ? { skipped: true } : { score });
}

function replay() {
  ({ sets, history } = structuredClone(queue.state));
  queue.pending.forEach(apply);
}

function act(action) {
  notice = "";
  queue.add(action);
  replay();
}

function linger(ms) {
  clearTimeout(lingering);
  lingering = setTimeout(() => {
    lingering = null;
    paint();
  }, ms);
}

function canRate(slot) {
  if (!pairAt(slot) || pairAt(slot).skipped) return false;
  return [0, slot].map(pictureAt).every((state) => state === "shown" || (slot === known && state === "loading"));
}

function rate(slot, score) {
  if (!canRate(slot)) return;
  if (pairAt(slot).score !== score) act({ kind: "rate", round, slot, score });
  moveOn();
}

function skip() {
  if (firstOpen()) act({ kind: "skip", round });
  moveOn();
}

function moveOn() {
  active = firstOpen();
  if (!active) linger(LINGER);
  paint();
}

function undo() {
  const step = lastStep();
  if (!step) return;
  round = step.round;
  [[active]] = step.before;
  known = pairAt(active).score === null ? null : active;
  act({ kind: "undo", undoes: step.id });
  paint();
}

function pick(direction) {
  const slots = pairsOf(round).filter((pair) => !pair.skipped).map((pair) => pair.slot);
  const at = slots.indexOf(active);
  active = slots.at(at < 0 ? Math.min(direction, 0) : (at + direction) % slots.length) ?? null;
  paint();
}

function answered(refused) {
  if (queue.state) replay();
  if (refused) {
    notice = REFUSED;
    round = active = null;
    linger(PAUSE);
  }
  if (!pairAt(active)) active = firstOpen();
  paint();
}

function paint() {
  const { state, pending, trouble } = queue;
  const settled = Boolean(state) && !pending.length && !lingering;
  if (settled && !active) {
    round = state.round;
    active = firstOpen();
    known = null;
  }
  build(round, sets[round], paint);
  for (const pair of pairsOf(round)) mark(pair, pair.slot === active, canRate(pair.slot));
  const loading = sets[round]?.slots.some(({ slot }) => pictureAt(slot) === "loading");
  const problem = trouble ? `${trouble} ${pending.length ? WAITING : ""}` : notice;
  element("board").setAttribute("aria-busy", !settled || Boolean(loading));
  element("done").textContent = state?.done.toLocaleString("en") ?? "…";
  element("saving").textContent = pending.length ? "Saving…" : state ? "Saved" : "";
  element("problem").textContent = problem;
  element("problem").hidden = !problem;
  element("finished").hidden = !settled || Boolean(round);
  element("undo").disabled = !lastStep();
  element("skip").disabled = !active;
  element("skip").textContent = active && !firstOpen() ? "Next set" : "Skip this set";
}

addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
  if (event.repeat || event.altKey || element("large").open) return;
  const key = event.key.toLowerCase(), held = event.ctrlKey || event.metaKey;
  const digit = /^(Digit|Numpad)([1-4])$/.exec(event.code)?.[2] ?? key;
  const direction = { arrowleft: -1, arrowright: 1 }[key];
  if (held ? key === "z" : key === "u" || key === "backspace") undo();
  else if (!held && digit in SCORES) rate(active, SCORES[digit]);
  else if (!held && direction) pick(direction);
  else return;
  event.preventDefault();
}, { capture: true });

// What was clicked must not keep the focus: Space would press a button again, and a video's
// controls would swallow the keys.
addEventListener("focusin", ({ target }) => {
  if (!target.matches(":focus-visible")) target.blur();
});
addEventListener("pointerup", () => document.activeElement.blur());
element("board").onclick = ({ target }) => {
  const button = target.closest("[data-score]");
  if (button) rate(Number(button.closest(".case").dataset.slot), Number(button.dataset.score));
};
element("undo").onclick = undo;
element("skip").onclick = skip;

const queue = new Queue(`${location.pathname}/actions`, answered);
