// What each command does. The *queue* is the list of boxes that the filter gave when it was set, or else the sample.

import { call } from "./api.js";
import { askBulkVerdict, offerToApply } from "./dialogs.js";
import { readFilter } from "./filter.js";
import { boxes, capitalised, count, element, toast, write } from "./page.js";
import { decidedIn, showProgress, showSaving } from "./progress.js";
import { Stage } from "./stage.js";
import { forgetItems, loadScene } from "./store.js";
import { Strip } from "./strip.js";
import { sameBox } from "./views.js";

const [MIN_ZOOM, MAX_ZOOM] = [1 / 32, 1.5];
const MAX_UNDO_STEPS = 1000;

export class Controller {
  queue = [];
  position = 0;
  inSample = false;
  zoom = 1;
  whole = false;
  #latestShow = null;
  #pending = Promise.resolve();

  constructor(overview) {
    this.overview = overview;
    this.stage = new Stage(overview.whole_pixels, () => this.saveDraft());
    this.strip = new Strip((position) => this.go(() => position));
    // This tab's own actions, for undoing. They outlast a reload, and another tab has its own.
    this.history = JSON.parse(sessionStorage.getItem(overview.id) ?? "[]");
    this.#setProgress(overview.progress);
    this.#saveHistory();
  }

  select() {
    return this.#inTurn(() => this.#select());
  }

  /** `choose` gives the new position from the one that holds when earlier commands have finished. */
  go(choose) {
    this.saveDraft();
    this.#inTurn(() => this.#go(choose(this.position)));
  }

  decide(verdict) {
    if (!this.stage.canDecide) return;
    const { index } = this.stage.scene.item;
    this.saveDraft();
    this.#inTurn(async () => {
      const item = this.stage.scene?.item;
      if (item?.index !== index) return; // The key was pressed again before the next box showed.
      const isSettled = item.verdict === verdict || (item.verdict === "edited" && verdict === "accepted");
      if (!isSettled || item.in_bulk) await this.#send(item, { verdict });
      if (verdict === "undecided") await this.show();
      else this.#go(this.position + 1);
    }, "Not saved");
  }

  saveDraft() {
    const { stage } = this;
    const { draft } = stage;
    if (!draft || draft.isSent) return;
    draft.isSent = true;
    const { index } = stage.scene.item;
    this.#inTurn(async () => {
      const item = stage.scene?.item;
      if (item?.index !== index) return;
      const isNew = item.verdict !== "edited" || !sameBox(draft, item.written);
      const saved = isNew ? await this.#send(item, { verdict: "edited", box: draft }) : item;
      if (stage.draft === draft) stage.draft = null;
      stage.show({ ...stage.scene, item: saved }); // The view holds still, unless the box has left it.
      if (!stage.draft && !isInView(saved.written, stage.scene.view)) await this.show();
    }, "Not saved");
  }

  undo() {
    this.saveDraft();
    this.#inTurn(async () => {
      const last = this.history.at(-1);
      if (!last) return toast("There is nothing to undo in this tab. C clears a box's decision.");
      const { progress } = await call("/undo", { action: last.action }).catch((error) => {
        if (error.isConflict) this.#saveHistory(this.history.slice(0, -1));
        throw error;
      });
      this.#saveHistory(this.history.slice(0, -1));
      this.#setProgress(progress);
      toast(`Undone: ${last.what}.`);
      if (last.index === undefined) return this.#select();
      if (!this.queue.includes(last.index)) this.queue = this.queue.toSpliced(this.position, 0, last.index);
      this.#go(this.queue.indexOf(last.index));
    }, "Not undone");
  }

  decideFilter(filter = this.inSample ? this.progress.sample.filter : readFilter()) {
    this.#inTurn(async () => {
      const { counts, revision } = await call("/select", { filter });
      const verdict = await askBulkVerdict(filter, counts);
      if (!verdict) return;
      const { action, progress } = await call("/bulk", { filter, verdict, seen: revision });
      const what = verdict === "undecided" ? `cleared ${boxes(decidedIn(counts))}` : `${verdict} ${boxes(counts.undecided)}`;
      this.#saveHistory([...this.history, { action, what }]);
      this.#setProgress(progress);
      toast(`${capitalised(what)}. U undoes that.`);
      await this.#select();
    }, "Not saved");
  }

  drawSample() {
    this.#inTurn(async () => {
      const { progress } = await call("/sample", { filter: readFilter(), size: Number(element("sample-size").value) });
      this.#setProgress(progress);
      this.#openSample();
    });
  }

  toggleSample() {
    this.#inTurn(() => (this.inSample ? this.#select() : this.progress.sample && this.#openSample()));
  }

  apply() {
    this.saveDraft();
    this.#inTurn(async () => {
      this.#setProgress(await call("/progress"));
      await offerToApply(this.overview.target, this.progress.counts, (progress) => this.#setProgress(progress));
    });
  }

  /** Catch up with what other tabs have decided. */
  refresh() {
    this.#inTurn(async () => {
      const { revision } = this.progress;
      this.#setProgress(await call("/progress"));
      if (this.progress.revision !== revision) await this.show();
    });
  }

  look({ zoom = 1, whole = false }) {
    this.zoom = Math.min(Math.max(this.zoom * zoom, MIN_ZOOM), MAX_ZOOM);
    this.whole = whole;
    element("whole").setAttribute("aria-pressed", whole);
    this.show();
  }

  /** Only the latest call draws, so holding an arrow key does not make every box on the way appear. */
  async show() {
    const { queue, position, stage } = this;
    const { revision } = this.progress;
    const latest = (this.#latestShow = {});
    const camera = { ...stage.size, zoom: this.zoom, whole: this.whole };
    Object.assign(element("position"), { value: Math.min(position + 1, queue.length), disabled: !queue.length });
    write("total", `of ${count(queue.length)}`);
    element("previous").disabled = position === 0;
    element("next").disabled = position === queue.length;
    try {
      const scene = position < queue.length ? await loadScene(queue[position], camera) : null;
      if (latest !== this.#latestShow) return;
      if (revision !== this.progress.revision) return this.show(); // A decision was saved meanwhile.
      if (scene) stage.show(scene);
      else stage.showMessage(...this.#closingWords());
      this.strip.fill(queue, position, camera);
    } catch (error) {
      if (latest === this.#latestShow) stage.showMessage("This box cannot be shown", error.message);
    }
  }

  #closingWords() {
    if (!this.queue.length) return ["No box passes this filter", "Change the filter, or press P to apply your decisions."];
    if (this.inSample) return ["That was the whole sample", "Its estimate is on the left. If it is good enough, press B to decide the rest."];
    const { undecided } = this.progress.counts;
    const left = undecided ? `The dataset still has ${boxes(undecided)} undecided.` : "Every box is decided.";
    return ["That was the last box of this filter", `${left} Press P to apply your decisions, or ← to go back.`];
  }

  async #select() {
    this.#setQueue((await call("/select", { filter: readFilter() })).indices, false, 0);
  }

  #openSample() {
    const { indices, estimate } = this.progress.sample;
    this.#setQueue(indices, true, estimate ? estimate.judged + estimate.skipped : 0);
  }

  #setQueue(queue, inSample, position) {
    Object.assign(this, { queue, inSample });
    showProgress(this.progress, inSample);
    this.#go(position);
  }

  #go(position) {
    this.position = Math.min(Math.max(position, 0), this.queue.length);
    this.stage.leave();
    this.show();
  }

  /** Resolves to the box's new item once the server has the decision on disk. Nothing shows it as done before. */
  async #send(item, decision) {
    showSaving("Saving…");
    const { action, box, progress } = await call(`/boxes/${item.index}`, { ...decision, seen: item.action });
    const what = `${decision.verdict === "undecided" ? "cleared" : decision.verdict} this box`;
    this.#saveHistory([...this.history, { action, what, index: item.index }]);
    this.#setProgress(progress);
    this.strip.mark(box);
    toast("");
    return box;
  }

  #setProgress(progress) {
    if (progress.revision !== this.progress?.revision) forgetItems();
    this.progress = progress;
    showProgress(progress, this.inSample);
  }

  #saveHistory(history = this.history) {
    this.history = history.slice(-MAX_UNDO_STEPS);
    sessionStorage.setItem(this.overview.id, JSON.stringify(this.history));
    element("undo").disabled = !this.history.length;
  }

  /** Commands run one after another. After a failure the page stays on its box, and shows what the server holds. */
  #inTurn(command, failure) {
    this.#pending = this.#pending.then(command).catch(async (error) => {
      toast(failure ? `${failure}. ${error.message}` : error.message, true);
      if (!failure) return;
      this.stage.leave();
      forgetItems();
      await call("/progress").then((progress) => this.#setProgress(progress), () => {});
      showSaving(failure, true);
      this.show(); // Not awaited, so that commands which were typed meanwhile find no box to act on.
    });
    return this.#pending;
  }
}

function isInView([x1, y1, x2, y2], { x, y, width, height, scale }) {
  return x1 >= x && y1 >= y && x2 <= x + width / scale && y2 <= y + height / scale;
}
