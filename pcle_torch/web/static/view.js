// The page of an answer in the app: all that needs the app, beside what a written page does too.
import "./answer.js";
import { offerBoxSearch } from "./box.js";
import { offerRescaling } from "./scale.js";

const [canvas, form, gone] = [".searchable", "#scale", "#gone"].map((selector) => document.querySelector(selector));
if (canvas) offerBoxSearch(canvas);
if (form) offerRescaling(form);

// A picture that fails to load may mean that the upload has expired.
document.addEventListener("error", async () => {
  if (!gone?.hidden) return;
  const answer = await fetch(gone.dataset.status).catch(() => null);
  gone.hidden = answer?.status !== 404;
  gone.scrollIntoView({ block: "nearest" });
}, true);
