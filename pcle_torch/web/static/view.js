// Searches with a box that is dragged on the mosaic.
const canvas = document.getElementById("canvas");
const box = document.getElementById("box");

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
    box.removeAttribute("visibility");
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
    const labelled = new URLSearchParams(location.search).get("labelled") === "1" ? "&labelled=1" : "";
    location.search = `?mosaic=${canvas.dataset.mosaic}&box=${edges.map((share) => share.toFixed(4))}${labelled}`;
  });
}
