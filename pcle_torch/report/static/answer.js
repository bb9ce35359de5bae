// Moves an answer's video, mosaic, class, concepts and neighbours together. See answer.html.
import { Neighbours } from "./neighbours.js";
import { setPicture } from "./pictures.js";
import { Player } from "./player.js";
import { Stage } from "./stage.js";
import { offerZoom } from "./zoom.js";

const liesIn = (part, mosaic) => part?.places.some(([own]) => own === mosaic);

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
    this.neighbours.point(null);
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
offerZoom();
