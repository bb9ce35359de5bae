// Shows a picture as large as the window, and larger, with its outlines and a scale bar.
const ZOOMS = [1, 2, 4, 8]; // as in rulers.py

class Zoom {
  constructor() {
    this.dialog = Object.assign(document.createElement("dialog"), { className: "zoom", ariaLabel: "Enlarged picture" });
    this.dialog.innerHTML = `<div class="tools"><span class="gauge"><i></i><span></span></span>
      <button aria-label="Zoom out">−</button><output></output><button aria-label="Zoom in">+</button><button>Close</button>
      </div><div class="viewport" tabindex="0"></div>`;
    document.body.append(this.dialog);
    this.viewport = this.dialog.querySelector(".viewport");
    const [out, into, close] = this.dialog.querySelectorAll("button");
    out.addEventListener("click", () => this.show(this.step - 1));
    into.addEventListener("click", () => this.show(this.step + 1));
    close.addEventListener("click", () => this.dialog.close());
    this.dialog.addEventListener("close", () => this.viewport.replaceChildren());
    this.dialog.addEventListener("keydown", (event) => {
      const change = { "+": 1, "=": 1, "-": -1 }[event.key];
      if (change) this.show(this.step + change);
    });
    this.viewport.addEventListener("pointermove", (event) => {
      if (event.pointerType === "mouse" && event.buttons === 1) this.viewport.scrollBy(-event.movementX, -event.movementY);
    });
    addEventListener("resize", () => this.dialog.open && this.show(this.step));
  }

  // `source` holds an image, its ruler, and whatever lies over it.
  open(source) {
    const { naturalWidth, naturalHeight } = source.querySelector("img");
    if (!naturalWidth) return;
    this.aspect = naturalWidth / naturalHeight;
    this.bars = JSON.parse(source.querySelector(".ruler").dataset.bars);
    this.picture = Object.assign(document.createElement("div"), { className: "enlarged" });
    this.picture.append(...source.cloneNode(true).querySelectorAll(":scope > :is(img, .outlines, .boxes)"));
    for (const each of this.picture.querySelectorAll("[id]")) each.removeAttribute("id");
    const image = this.picture.querySelector("img"), address = new URL(image.src);
    image.draggable = false;
    if (address.protocol !== "data:") {
      address.searchParams.set("full", 1);
      image.src = address;
    }
    this.viewport.replaceChildren(this.picture);
    this.dialog.showModal();
    this.viewport.focus();
    this.show(0);
  }

  // What was in the middle stays there.
  show(step) {
    this.step = Math.min(Math.max(step, 0), ZOOMS.length - 1);
    const view = this.viewport;
    const x = (view.scrollLeft + view.clientWidth / 2) / view.scrollWidth;
    const y = (view.scrollTop + view.clientHeight / 2) / view.scrollHeight;
    const width = ZOOMS[this.step] * Math.floor(Math.min(view.offsetWidth, view.offsetHeight * this.aspect));
    Object.assign(this.picture.style, { width: `${width}px`, aspectRatio: this.aspect });
    view.scrollTo(x * view.scrollWidth - view.clientWidth / 2, y * view.scrollHeight - view.clientHeight / 2);
    const [label, share] = this.bars[this.step] ?? ["Scale unknown", 0];
    this.dialog.querySelector(".gauge i").style.width = `${share * width}px`;
    this.dialog.querySelector(".gauge span").textContent = label;
    this.dialog.querySelector("output").textContent = `${ZOOMS[this.step]}×`;
  }
}

export function offerZoom() {
  const zoom = new Zoom();
  document.addEventListener("click", (event) => {
    const button = event.target.closest(".enlarge");
    if (!button) return;
    event.preventDefault(); // its card may be a link
    zoom.open(button.previousElementSibling);
  });
}
