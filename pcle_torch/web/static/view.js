// Lays a concept's heat map over the mosaic, and searches with a dragged box.
const canvas = document.getElementById("canvas");
const mosaic = document.getElementById("mosaic");
const legend = document.getElementById("legend");
const box = document.getElementById("box");
const concepts = document.querySelectorAll(".concept");
const plain = mosaic?.src;

for (const button of concepts) {
  button.addEventListener("click", () => {
    const on = button.ariaPressed !== "true";
    for (const other of concepts) other.ariaPressed = String(on && other === button);
    mosaic.src = on ? button.dataset.heat : plain;
    legend.hidden = !on;
    legend.querySelector("b").textContent = button.querySelector("span").textContent;
  });
}

function place(event) {
  const frame = canvas.getBoundingClientRect();
  const within = (share) => Math.min(Math.max(share, 0), 1);
  return [within((event.clientX - frame.x) / frame.width), within((event.clientY - frame.y) / frame.height)];
}

function between([x0, y0], [x1, y1]) {
  return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
}

const isBox = ([left, top, right, bottom]) => right - left > 0.02 && bottom - top > 0.02;

if (canvas?.classList.contains("searchable")) {
  let start = null;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    start = place(event);
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const edges = start && between(start, place(event));
    if (!edges || !isBox(edges)) return;
    const [x, y, right, bottom] = edges;
    for (const [name, share] of Object.entries({ x, y, width: right - x, height: bottom - y })) {
      box.setAttribute(name, `${100 * share}%`);
    }
  });
  canvas.addEventListener("pointerup", (event) => {
    const edges = start && between(start, place(event));
    start = null;
    if (!edges || !isBox(edges)) return;
    document.getElementById("hint").textContent = "Searching with this region…";
    location.href = `${canvas.dataset.search}&box=${edges.map((share) => share.toFixed(4))}`;
  });
}
