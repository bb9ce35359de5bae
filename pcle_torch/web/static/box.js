// Searches with a box that is dragged on the mosaic.
const THINNEST = 0.02; // of the mosaic's sides

const between = ([x0, y0], [x1, y1]) => [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];

function draw(rectangle, [x, y, right, bottom]) {
  for (const [name, share] of Object.entries({ x, y, width: right - x, height: bottom - y })) {
    rectangle.setAttribute(name, `${100 * share}%`);
  }
}

// The map that is shown goes along, as `map`.
function search(mosaic, edges) {
  const query = new URLSearchParams({ mosaic, box: edges.map((share) => share.toFixed(4)) });
  const map = document.querySelector('[data-layer][aria-pressed="true"]')?.dataset.layer;
  if (new URLSearchParams(location.search).get("labelled") === "1") query.set("labelled", 1);
  if (map) query.set("map", map);
  location.href = `?${query}`;
}

export function offerBoxSearch(canvas) {
  // The box that was searched with stays where it is. Only this draft follows the pointer.
  const draft = canvas.querySelector(".draft");
  const mark = document.getElementById("mark"), hint = document.getElementById("hint"), usual = hint.textContent;
  let start = null;

  function place(event) {
    const frame = canvas.getBoundingClientRect();
    const within = (share) => Math.min(Math.max(share, 0), 1);
    return [within((event.clientX - frame.x) / frame.width), within((event.clientY - frame.y) / frame.height)];
  }

  function drop(message = usual) {
    start = null;
    draw(draft, [0, 0, 0, 0]);
    hint.textContent = message;
  }

  mark.addEventListener("click", () => {
    mark.ariaPressed = String(canvas.classList.toggle("marking"));
    canvas.scrollIntoView({ block: "nearest" });
  });
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0 || (event.pointerType !== "mouse" && mark.ariaPressed !== "true")) return;
    start = place(event);
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => start && draw(draft, between(start, place(event))));
  canvas.addEventListener("pointercancel", () => drop());
  canvas.addEventListener("pointerup", (event) => {
    if (!start) return;
    const edges = between(start, place(event)), sides = [edges[2] - edges[0], edges[3] - edges[1]];
    if (Math.max(...sides) <= THINNEST) return drop();
    if (Math.min(...sides) <= THINNEST) return drop("That box was too flat to search with, so nothing has changed.");
    start = null;
    hint.textContent = "Searching with this region…";
    search(canvas.dataset.mosaic, edges);
  });
  addEventListener("pageshow", () => drop());

  const map = new URLSearchParams(location.search).get("map");
  if (map) document.querySelector(`[data-layer="${CSS.escape(map)}"]`)?.click();
}
