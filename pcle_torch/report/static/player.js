// One recording's timeline, and its video if the page has it. Times are the recording's own.
const SLACK = 0.002; // seconds: a video's clock rounds the time that it is given

export class Player {
  constructor(element, answer) {
    this.answer = answer;
    this.recording = Number(element.dataset.recording);
    this.segments = answer.data.segments.filter((segment) => segment.recording === this.recording);
    this.track = element.querySelector(".track");
    this.video = answer.root.querySelector(`video[data-player="${element.dataset.player}"]`);
    [this.start, this.end] = [this.track.ariaValueMin, this.track.ariaValueMax].map(Number);
    this.time = this.start;

    const press = (event) => {
      const bar = this.track.getBoundingClientRect();
      this.go(this.start + ((event.clientX - bar.x) / bar.width) * (this.end - this.start));
    };
    this.track.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      this.track.setPointerCapture(event.pointerId);
      press(event);
    });
    this.track.addEventListener("pointermove", (event) => this.track.hasPointerCapture(event.pointerId) && press(event));
    this.track.addEventListener("keydown", (event) => this.key(event));
    this.video?.addEventListener("timeupdate", () => this.follow());
    this.video?.addEventListener("play", () => {
      this.lead();
      this.followFrames();
    });
  }

  // Of a case's several videos, one plays and is in view.
  lead() {
    for (const other of this.answer.players) if (other !== this) other.pause();
    if (this.video) this.video.parentElement.scrollLeft = this.video.offsetLeft;
  }

  segmentAt(time) {
    const within = Math.min(time + SLACK, this.end - SLACK);
    // A segment of one frame has no length, but has that frame.
    return this.segments.findLast((x) => x.start <= within && within < Math.max(x.end, x.start + 0.05) + SLACK);
  }

  key(event) {
    const now = this.answer.part, onSegment = this.segments.includes(now);
    const next = this.segments.find((x) => (onSegment ? x.start > now.start : x.start >= this.time - SLACK));
    const last = this.segments.findLast((x) => x.start < (onSegment ? now.start : this.time));
    const targets = { ArrowRight: next, ArrowUp: next, ArrowLeft: last, ArrowDown: last, Home: this.segments[0], End: this.segments.at(-1) };
    if (event.key === " ") this.video?.[this.video.paused ? "play" : "pause"]();
    else if (!(event.key in targets) || event.altKey || event.ctrlKey || event.metaKey) return;
    else if (targets[event.key]) this.go(targets[event.key].start, targets[event.key]);
    event.preventDefault();
  }

  seek(time) {
    this.mark(Math.min(Math.max(time, this.start), this.end));
    this.lead();
    if (this.video) this.video.currentTime = this.time - this.start + SLACK / 2;
  }

  go(time, part) {
    if (this.video?.autoplay) this.video.pause(); // or it would leave what was asked for
    this.seek(time);
    this.answer.show(part ?? this.segmentAt(this.time) ?? null, this);
  }

  mark(time) {
    this.time = time;
    this.track.ariaValueNow = time.toFixed(2);
    this.track.querySelector(".playhead").setAttribute("x", `${(100 * (time - this.start)) / (this.end - this.start)}%`);
  }

  pause() {
    this.video?.pause();
    if (this.video) this.mark(this.start + this.video.currentTime);
  }

  follow() {
    const time = this.start + this.video.currentTime, now = this.answer.part;
    if (this.video.paused && Math.abs(time - this.time) < 0.02) return; // it has only arrived, or been stopped
    this.mark(Math.min(time, this.end));
    if (this.video.autoplay && now === this.answer.data.whole) return; // nobody asked it to play
    const stays = now?.recording === this.recording && now.start <= time + SLACK && time + SLACK < now.end;
    if (!stays) this.answer.show(this.segmentAt(time) ?? null, this);
  }

  followFrames() {
    if (this.video.paused) return;
    this.follow();
    requestAnimationFrame(() => this.followFrames());
  }
}
