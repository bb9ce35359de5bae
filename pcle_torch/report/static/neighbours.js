// The row of neighbours. Each case has one card, which moves in and out.
import { keepShape, outline, setPicture, setRuler } from "./pictures.js";

export class Neighbours {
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
      this.offerTap(card.querySelector(".fitted"), number);
    }
  }

  // A finger cannot point, so it taps the picture. The rest of the card is still its link.
  offerTap(picture, number) {
    let isTouch = false;
    picture.addEventListener("pointerdown", (event) => { isTouch = event.pointerType !== "mouse"; });
    picture.addEventListener("click", (event) => {
      if (!isTouch) return;
      this.point(number);
      if (!this.stage.match) return;
      event.preventDefault();
      this.stage.reveal();
    });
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
      setRuler(cards[rank].querySelector(".ruler"), entry.rulers);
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
