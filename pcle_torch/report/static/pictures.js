// Fills in a picture, and what lies over it.

// A page that holds its pictures has each once, in an image or in this table.
const pictures = new Map(Object.entries(JSON.parse(document.getElementById("pictures")?.textContent ?? "{}")));
for (const image of document.querySelectorAll('img[data-picture^="#"][src]')) pictures.set(image.dataset.picture, image.src);

export function setPicture(image, name) {
  image.hidden = !name;
  if (!name || (image.dataset.picture === name && image.src)) return;
  image.dataset.picture = name;
  image.src = pictures.get(name) ?? name;
}

export function keepShape(box) {
  const image = box.querySelector("img");
  const fit = () => image.naturalWidth && box.style.setProperty("--aspect", image.naturalWidth / image.naturalHeight);
  image.addEventListener("load", fit);
  fit();
}

export function outline(path, places) {
  path.setAttribute("d", places.map(([, [left, top, right, bottom]]) => `M${left},${top}H${right}V${bottom}H${left}Z`).join(""));
}

// `bars` has a label and a share of the picture's width for each step of the zoom.
export function setRuler(ruler, bars) {
  const [label, share] = bars[0] ?? ["", 0];
  ruler.dataset.bars = JSON.stringify(bars);
  ruler.toggleAttribute("hidden", !share);
  ruler.querySelector("text").textContent = label;
  ruler.querySelector("rect").setAttribute("width", `${100 * share}%`);
}
