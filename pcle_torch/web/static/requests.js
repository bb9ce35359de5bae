// Requests to the app. Each gives its JSON, or null if the app did not answer.
export const UNREACHABLE = "The app does not answer.";
const REFUSED = { error: "The app refused this. Open the address that was printed when it was started." };
const PASSING = [0, 408, 502, 503, 504];

const reply = (status, json) => (PASSING.includes(status) ? null : (json ?? REFUSED));

export async function ask(address, options = {}) {
  try {
    const answer = await fetch(address, options);
    const isJson = answer.headers.get("content-type") === "application/json";
    return reply(answer.status, isJson ? await answer.json() : null);
  } catch {
    return null;
  }
}

// fetch cannot report how much has been sent.
export function send(address, file, signal, report) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("POST", address);
    request.responseType = "json";
    request.upload.onprogress = (event) => report(event.loaded / (event.total || 1));
    request.onloadend = () => resolve(reply(request.status, request.response));
    signal.addEventListener("abort", () => request.abort());
    request.send(file);
  });
}
