// The fields of scale.html.
import { UNREACHABLE, ask } from "./requests.js";

// As parameters of an address. There are none if no scale is typed.
export function typedScale(form) {
  const size = form?.elements.size.value.trim();
  return size ? { [form.elements.unit.value]: size } : {};
}

// Has the answer made again at the scale that is typed beside it.
export function offerRescaling(form) {
  const [button, output] = form.querySelectorAll("button, output");
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    button.disabled = true;
    output.textContent = "Searching again…";
    const state = await ask(`${form.action}?${new URLSearchParams(typedScale(form))}`, { method: "POST" });
    if (state?.view) return location.reload();
    button.disabled = false;
    output.textContent = state?.error ?? `${UNREACHABLE} Reload the page to see which scale it has.`;
  });
}
