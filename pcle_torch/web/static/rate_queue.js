// The one way from a rater's page to the store. An action stays in the queue, and in the browser's
// storage, until the app has answered for it. Its id makes sending it again harmless.
const BATCH = 100; // actions a request
const SLOW = 2000, TIMEOUT = 8000, FIRST_RETRY = 250, LAST_RETRY = 3000; // ms
const SILENT = "The app does not answer.";

// crypto.randomUUID is missing on plain HTTP from another machine.
const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const without = (actions, others) => actions.filter(({ id }) => !others.some((other) => other.id === id));

export class Queue {
  state = null; // the app's latest answer
  trouble = ""; // why there is no answer, once that has lasted a while
  #sending = false;

  // `changed` is called after each answer, with the number of refused actions, and at any trouble.
  constructor(address, changed) {
    this.address = address;
    this.changed = changed;
    this.pending = this.#keep((kept) => kept);
    addEventListener("pagehide", () => {
      if (this.pending.length) this.#post(this.pending.slice(0, BATCH), { keepalive: true });
    });
    addEventListener("beforeunload", (event) => this.trouble && this.pending.length && event.preventDefault());
    this.#send();
  }

  add(fields) {
    const action = { id: newId(), after: this.pending.at(-1)?.id ?? this.state.latest, ...fields };
    this.pending.push(action);
    this.#keep((kept) => [...kept, action]);
    this.#send();
  }

  async #send() {
    if (this.#sending) return;
    this.#sending = true;
    do {
      const sent = this.pending.slice(0, BATCH);
      this.state = await this.#deliver(sent);
      this.pending = without(this.pending, sent);
      this.#keep((kept) => without(kept, sent));
      this.changed(this.state.refused);
    } while (this.pending.length);
    this.#sending = false;
  }

  async #deliver(actions) {
    let cause = SILENT;
    const watch = setInterval(() => {
      this.trouble = cause;
      this.changed(0);
    }, SLOW);
    for (let wait = FIRST_RETRY; ; wait = Math.min(2 * wait, LAST_RETRY)) {
      const answer = await this.#post(actions, { signal: AbortSignal.timeout(TIMEOUT) });
      if (answer.sets) {
        clearInterval(watch);
        this.trouble = "";
        return answer;
      }
      cause = answer.error ?? SILENT;
      await sleep(wait);
    }
  }

  // The app's answer, which is empty if none came.
  #post(actions, options) {
    const request = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(actions) };
    return fetch(this.address, { ...request, ...options }).then((response) => response.json()).catch(() => ({}));
  }

  // Change the stored actions, which the link's other tabs share, and return them.
  #keep(change) {
    try {
      const kept = change(JSON.parse(localStorage.getItem(this.address)) ?? []);
      if (kept.length) localStorage.setItem(this.address, JSON.stringify(kept));
      else localStorage.removeItem(this.address);
      return kept;
    } catch {
      return []; // the browser forbids storage
    }
  }
}
