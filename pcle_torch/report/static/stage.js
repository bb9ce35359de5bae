// The mosaic that is shown, with its heat map and outlines.
import { keepShape, outline, setPicture, setRuler } from "./pictures.js";

export class Stage {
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
    if (this.layer !== null) this.reveal();
  }

  reveal() {
    this.canvas.parentElement.scrollIntoView({ block: "nearest" });
  }

  draw(changes = {}) {
    Object.assign(this, changes);
    if (!this.canvas) return;
    const number = this.match?.[0] ?? this.number, mosaic = this.data.mosaics[number];
    const [plain, layer] = this.canvas.querySelectorAll("img"), heat = mosaic.layers[this.layer];
    this.canvas.dataset.mosaic = number;
    plain.alt = `Mosaic ${number + 1}`;
    setPicture(plain, mosaic.plain);
    setRuler(this.canvas.querySelector(".ruler"), mosaic.rulers);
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
