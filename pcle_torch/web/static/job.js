// One file on its way to an answer. It outlasts a lost connection, and a reload: the tab's history holds it.
import { UNREACHABLE, ask, send } from "./requests.js";

const POLL = 200, RETRY = 1000, PATIENCE = 10_000; // milliseconds

const pause = (time) => new Promise((resolve) => setTimeout(resolve, time));
const isReadable = (file) => file?.slice(0, 1).arrayBuffer().then(() => true, () => false);

export class Job {
  // `plan` is { name, scale, file } until the app has the file, and then { name, status }.
  constructor(plan, show) {
    this.plan = plan;
    this.show = show;
    this.stopper = new AbortController();
  }

  static interrupted(show) {
    return history.state?.upload && new Job(history.state.upload, show);
  }

  // Gives { view } or { error }, and neither if it is cancelled.
  async run() {
    const { signal } = this.stopper;
    this.remember(this.plan);
    while (!signal.aborted) {
      const state = await (this.plan.status ? this.poll() : this.send());
      if (state?.status) this.plan = { name: this.plan.name, status: state.status };
      if (signal.aborted) break;
      if (state?.view || state?.error) {
        this.remember(null);
        return state;
      }
      if (state?.status) this.remember(this.plan);
      else this.show(state ? `${this.plan.name}: ${state.doing}` : `${UNREACHABLE} Trying again`, state?.share ?? null);
      await pause(state ? POLL : RETRY);
    }
    this.remember(null);
    if (this.plan.status) ask(this.plan.status, { method: "DELETE", keepalive: true });
    return {};
  }

  cancel() {
    this.stopper.abort();
  }

  remember(upload) {
    try {
      history.replaceState({ upload }, "");
    } catch {
      history.replaceState({ upload: { name: upload.name } }, ""); // this browser's history takes no file
    }
  }

  poll() {
    return ask(this.plan.status, { signal: AbortSignal.timeout(PATIENCE) });
  }

  async send() {
    const { name, scale, file } = this.plan, { signal } = this.stopper;
    if (!(await isReadable(file))) return { error: `${name} could not be read to its end. Choose it again.` };
    if (signal.aborted) return null;
    const address = `/uploads?${new URLSearchParams({ name, ...scale })}`;
    return send(address, file, signal, (share) => this.show(`Sending ${name}`, share));
  }
}
