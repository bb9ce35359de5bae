// Moves an answer's video, mosaic, class, concepts and neighbours together. See answer.html.
const SLACK = 0.002; // seconds: a video's clock rounds the time that it is given

// A page that holds its pictures has each once, in an image or in this table.
const pictures = new Map(Object.entries(JSON.parse(document.getElementById("pictures")?.textContent ?? "{}")));
for (const image of document.querySelectorAll('img[data-picture^="#"][src]')) pictures.set(image.dataset.picture, image.src);

function setPicture(image, name) {
  image.hidden = !name;
  if (!name || (image.dataset.picture === name && image.src)) return;
  image.dataset.picture = name;
  image.src = pictures.get(name) ?? name;
}

function keepShape(box) {
  const image = box.querySelector("img");
  const fit = () => image.naturalWidth && box.style.setProperty("--aspect", image.naturalWidth / image.naturalHeight);
  image.addEventListener("load", fit);
  fit();
}

function outline(path, places) {
  path.setAttribute("d", places.map(([, [left, top, right, bottom]]) => `M${left},${top}H${right}V${bottom}H${left}Z`).join(""));
}

const liesIn = (part, mosaic) => part?.places.some(([own]) => own === mosaic);

// The mosaic that is shown, with its heat map and outlines.
class Stage {
  constructor(root, data, choose) {
    this.root = root;
    this.data = data;
    this.canvas = root.querySelector(".canvas");
    this.number = data.first;
    this.places = [];
    this.layer = null;
    this.match = null; // the counterpart of the neighbour that is pointed at
    this.strip = [...root.querySelectorAll(".strip button")];
    this.strip.forEach((button, number) => button.addEventListener("click", () => choose(number)));
    this.toggles = root.querySelectorAll("[data-layer]");
    for (const button of this.toggles) button.addEventListener("click", () => this.toggle(button));
    if (this.canvas) keepShape(this.canvas);
    const layer = root.querySelector(".layer");
    layer?.addEventListener("load", () => { layer.ariaBusy = "false"; });
  }

  toggle(button) {
    this.layer = button.ariaPressed === "true" ? null : button.dataset.layer;
    for (const other of this.toggles) other.ariaPressed = String(other.dataset.layer === this.layer);
    const [concept, classes] = this.root.querySelectorAll(".legend");
    classes.hidden = this.layer !== "classes";
    concept.hidden = this.layer === null || this.layer === "classes";
    concept.querySelector("b").textContent = button.querySelector("span")?.textContent ?? "";
    this.draw();
  }

  draw(changes = {}) {
    Object.assign(this, changes);
    if (!this.canvas) return;
    const number = this.match?.[0] ?? this.number, mosaic = this.data.mosaics[number];
    const [plain, layer] = this.canvas.querySelectorAll("img"), heat = mosaic.layers[this.layer];
    this.canvas.dataset.mosaic = number;
    plain.alt = `Mosaic ${number + 1}`;
    setPicture(plain, mosaic.plain);
    if (heat && heat !== layer.dataset.picture) layer.ariaBusy = "true";
    setPicture(layer, heat);
    const marks = { found: this.data.findings.flatMap((x) => x.places), chosen: this.places, matched: this.match ? [this.match] : [] };
    for (const [kind, places] of Object.entries(marks)) {
      outline(this.canvas.querySelector(`.${kind}`), places.filter(([own]) => own === number));
    }
    this.canvas.querySelector("#box")?.setAttribute("visibility", number === this.data.first ? "inherit" : "hidden");
    this.strip.forEach((button, own) => { button.ariaCurrent = String(own === number); });
    const button = this.strip[number], row = button?.parentElement;
    if (row) row.scrollLeft = Math.min(Math.max(row.scrollLeft, button.offsetLeft + button.offsetWidth - row.clientWidth), button.offsetLeft);
  }
}

// The row of neighbours. Each case has one card, which moves in and out.
class Neighbours {
  constructor(root, stage) {
    this.row = root.querySelector(".neighbours .cards");
    this.stage = stage;
    this.cards = new Map();
    this.entries = [];
    for (const card of [...this.row.children, ...root.querySelector(".spare").content.children]) {
      const number = Number(card.dataset.case);
      this.cards.set(number, card);
      keepShape(card.querySelector(".fitted"));
      for (const name of ["pointerenter", "focus"]) card.addEventListener(name, () => this.point(number));
      for (const name of ["pointerleave", "blur"]) card.addEventListener(name, () => this.point(null));
    }
  }

  point(number) {
    this.pointed = number;
    this.stage.draw({ match: this.entries.find((entry) => entry.case === number)?.here ?? null });
  }

  show(entries) {
    this.entries = entries;
    const cards = entries.map((entry) => this.cards.get(entry.case));
    if (cards.length !== this.row.children.length || cards.some((card, i) => card !== this.row.children[i])) {
      this.pointed = null;
      this.row.replaceChildren(...cards);
    }
    entries.forEach((entry, rank) => {
      cards[rank].querySelector(".rank").textContent = `${rank + 1}. `;
      cards[rank].querySelector(".distance").textContent = entry.distance;
      setPicture(cards[rank].querySelector("img"), entry.picture);
      outline(cards[rank].querySelector(".matched"), entry.there ? [entry.there] : []);
    });
    this.point(this.pointed);
    this.askNext();
  }

  // One at a time, and only for what is shown, so that a playing video queues nothing.
  async askNext() {
    const entry = this.entries.find((each) => each.ask);
    if (this.asking || !entry) return;
    this.asking = true;
    const match = await fetch(entry.ask).then((answer) => (answer.ok ? answer.json() : {})).catch(() => ({}));
    Object.assign(entry, match, { ask: null });
    this.asking = false;
    this.show(this.entries);
  }
}

// One recording's timeline, and its video if the page has it. Times are the recording's own.
class Player {
  constructor(element, answer) {
    this.answer = answer;
    this.recording = Number(element.dataset.recording);
    this.segments = answer.data.segments.filter((segment) => segment.recording === this.recording);
    this.track = element.querySelector(".track");
    this.video = answer.root.querySelector(`video[data-player="${element.dataset.player}"]`);
    [this.start, this.end] = [this.track.ariaValueMin, this.track.ariaValueMax].map(Number);
    this.time = this.start;

    const press = (event) => {
      const bar = this.track.getBoundingClientRect();
      this.go(this.start + ((event.clientX - bar.x) / bar.width) * (this.end - this.start));
    };
    this.track.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      this.track.setPointerCapture(event.pointerId);
      press(event);
    });
    this.track.addEventListener("pointermove", (event) => this.track.hasPointerCapture(event.pointerId) && press(event));
    this.track.addEventListener("keydown", (event) => this.key(event));
    this.video?.addEventListener("timeupdate", () => this.follow());
    this.video?.addEventListener("play", () => {
      this.lead();
      this.followFrames();
    });
  }

  // Of a case's several videos, one plays and is in view.
  lead() {
    for (const other of this.answer.players) if (other !== this) other.pause();
    if (this.video) this.video.parentElement.scrollLeft = this.video.offsetLeft;
  }

  segmentAt(time) {
    const within = Math.min(time + SLACK, this.end - SLACK);
    // A segment of one frame has no length, but has that frame.
    return this.segments.findLast((x) => x.start <= within && within < Math.max(x.end, x.start + 0.05) + SLACK);
  }

  key(event) {
    const now = this.answer.part, onSegment = this.segments.includes(now);
    const next = this.segments.find((x) => (onSegment ? x.start > now.start : x.start >= this.time - SLACK));
    const last = this.segments.findLast((x) => x.start < (onSegment ? now.start : this.time));
    const targets = { ArrowRight: next, ArrowUp: next, ArrowLeft: last, ArrowDown: last, Home: this.segments[0], End: this.segments.at(-1) };
    if (event.key === " ") this.video?.[this.video.paused ? "play" : "pause"]();
    else if (!(event.key in targets) || event.altKey || event.ctrlKey || event.metaKey) return;
    else if (targets[event.key]) this.go(targets[event.key].start, targets[event.key]);
    event.preventDefault();
  }

  seek(time) {
    this.mark(Math.min(Math.max(time, this.start), this.end));
    this.lead();
    if (this.video) this.video.currentTime = this.time - this.start + SLACK / 2;
  }

  go(time, part) {
    if (this.video?.autoplay) this.video.pause(); // or it would leave what was asked for
    this.seek(time);
    this.answer.show(part ?? this.segmentAt(this.time) ?? null, this);
  }

  mark(time) {
    this.time = time;
    this.track.ariaValueNow = time.toFixed(2);
    this.track.querySelector(".playhead").setAttribute("x", `${(100 * (time - this.start)) / (this.end - this.start)}%`);
  }

  pause() {
    this.video?.pause();
    if (this.video) this.mark(this.start + this.video.currentTime);
  }

  follow() {
    const time = this.start + this.video.currentTime, now = this.answer.part;
    if (this.video.paused && Math.abs(time - this.time) < 0.02) return; // it has only arrived, or been stopped
    this.mark(Math.min(time, this.end));
    if (this.video.autoplay && now === this.answer.data.whole) return; // nobody asked it to play
    const stays = now?.recording === this.recording && now.start <= time + SLACK && time + SLACK < now.end;
    if (!stays) this.answer.show(this.segmentAt(time) ?? null, this);
  }

  followFrames() {
    if (this.video.paused) return;
    this.follow();
    requestAnimationFrame(() => this.followFrames());
  }
}

class Answer {
  constructor(root) {
    this.root = root;
    const data = (this.data = JSON.parse(root.querySelector("script").textContent));
    const templates = root.querySelectorAll("template.part");
    [...data.findings, ...data.segments].forEach((part, i) => { part.estimate = templates[i].content; });
    data.whole.estimate = new DocumentFragment();
    data.whole.estimate.append(...root.querySelector(".estimate").cloneNode(true).childNodes);

    this.stage = new Stage(root, data, (number) => this.chooseMosaic(number));
    this.neighbours = new Neighbours(root, this.stage);
    this.players = [...root.querySelectorAll(".player")].map((element) => new Player(element, this));
    for (const image of root.querySelectorAll(".finding img[data-picture]")) setPicture(image, image.dataset.picture);
    for (const button of root.querySelectorAll("[data-finding]")) {
      button.addEventListener("click", () => this.go(data.findings[button.dataset.finding]));
    }
    root.querySelector(".back")?.addEventListener("click", () => this.back());
    root.addEventListener("keydown", (event) => event.key === "Escape" && this.back());
    this.part = data.whole;
    this.neighbours.show(data.whole.neighbours);

    // The video opens on the tissue of the mosaic beside it.
    const opening = [...data.findings, ...data.segments].find((part) => liesIn(part, data.first));
    if (opening) this.playerOf(opening)?.seek(opening.start);
  }

  playerOf(part) {
    return this.players.find((each) => each.recording === part.recording);
  }

  go(part) {
    const player = this.playerOf(part);
    if (player) player.go(part.start, part);
    else this.show(part);
  }

  back() {
    for (const player of this.players) player.pause();
    this.show(this.data.whole);
  }

  // What is said beside a mosaic must be about it, or about the whole.
  chooseMosaic(number) {
    const segment = this.data.segments.find((part) => liesIn(part, number));
    if (this.part === this.data.whole) {
      if (segment) this.playerOf(segment)?.seek(segment.start);
    } else if (!liesIn(this.part, number)) {
      if (segment) this.go(segment);
      else this.back();
    }
    this.stage.draw({ number });
  }

  // `part` is the whole, a finding, a segment, or null for a gap between segments.
  show(part, player) {
    if (part === this.part) return;
    const { root, data } = this, isWhole = part === data.whole;
    const kind = data.findings.includes(part) ? "Finding" : "Segment";
    const title = isWhole ? part.name : part ? `${kind} at ${part.name}` : "No new, usable tissue here";
    this.part = part;
    root.classList.toggle("between", !part);
    root.querySelector(".scope b").textContent = title;
    root.querySelector(".back").hidden = isWhole;
    if (player) player.track.ariaValueText = title;
    if (!part) return;
    root.querySelector(".neighbours h2 span").textContent = isWhole ? "" : `: ${title.replace(kind, kind.toLowerCase())}`;
    root.querySelector(".estimate").replaceChildren(part.estimate.cloneNode(true));
    for (const row of root.querySelectorAll(".concept")) {
      row.querySelector("progress").value = part.concepts[row.dataset.layer];
      row.querySelector("small").textContent = part.concepts[row.dataset.layer].toFixed(2);
    }
    this.stage.draw({ places: part.places, number: part.places[0]?.[0] ?? this.stage.number });
    this.neighbours.show(part.neighbours);
  }
}

for (const root of document.querySelectorAll(".answer")) new Answer(root);
