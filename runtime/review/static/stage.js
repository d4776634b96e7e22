// The box on screen: its title, its two panes, and the side that is being moved.

import { capitalised, element, write, writeLong } from "./page.js";
import { Pane, SIDES } from "./pane.js";
import { sameBox } from "./views.js";

const MAX_SIZE_FOR_FINE_STEPS = 24;

export class Stage {
  /** What `loadScene` gave, or null while there is no box to act on. */
  scene = null;
  /** The box while a side is being moved, and until that is saved. */
  draft = null;
  picked = null;
  bare = false;

  constructor(wholePixels, onDrop) {
    this.wholePixels = wholePixels;
    const onDrag = (box, side, distance) => this.#move(box, side, distance);
    [this.before, this.after] = ["before", "after"].map((id) => new Pane(element(id), onDrag, onDrop));
  }

  get size() {
    const { width, height } = this.after.canvas.parentElement.getBoundingClientRect();
    return { width, height };
  }

  /** The box on the right: the person's own if there is one, and otherwise the model's. */
  get proposal() {
    const { verdict, written, tight } = this.scene.item;
    return this.draft ?? (verdict === "edited" || verdict === "accepted" ? written : tight);
  }

  get canDecide() {
    return Boolean(this.scene?.item.decidable && !this.scene.problem);
  }

  /** No box can be decided until the next `show`, so none is decided unseen. */
  leave() {
    this.scene = this.draft = this.picked = null;
    element("panes").classList.add("loading");
  }

  show(scene) {
    this.scene = scene;
    const { item, problem } = scene;
    const verdict = item.verdict === "undecided" ? "" : `${capitalised(item.verdict)}${item.in_bulk ? " in bulk" : ""}`;
    this.#title(item.label, verdict, capitalised(item.outcome), item.image_name, `id ${item.id}`);
    element("verdict").className = `chip ${item.verdict}`;
    this.#notice(problem ? "This image cannot be shown" : "", capitalised(problem ?? ""));
    element("panes").dataset.index = item.index;
    this.draw();
  }

  showMessage(heading, text) {
    this.leave();
    this.#title("", "", "", "", "");
    this.#notice(heading, text);
    delete element("panes").dataset.index;
    this.draw();
  }

  draw() {
    element("accept").disabled = element("reject").disabled = !this.canDecide;
    write("hint", this.#hint());
    if (!this.scene || this.scene.problem) return;
    const { scene, proposal, picked, bare } = this;
    const { given, written, neighbours, input_quality, quality, outcome, verdict } = scene.item;
    const isOwn = this.draft !== null || verdict === "edited";
    const isSame = sameBox(proposal, given);
    const keepsOriginal = !this.draft && (verdict === "rejected" || (!isSame && sameBox(written, given)));
    this.before.figure.className = keepsOriginal ? "written" : "";
    this.after.figure.className = `${isOwn ? "edited" : "accepted"} ${keepsOriginal ? "" : "written"}`;
    this.before.draw(scene, { box: given, neighbours: neighbours.given, picked: null, bare });
    this.after.draw(scene, { box: proposal, neighbours: neighbours.written, ghost: !isSame && given, picked, bare });

    const move = Math.max(...given.map((side, at) => Math.abs(proposal[at] - side) / Math.max(extent(given, at), 1)));
    const isScored = outcome === "moved" && sameBox(proposal, scene.item.tight);
    caption(this.before, given, input_quality);
    caption(this.after, proposal, isScored ? quality : null, isSame ? "no move" : `move ${(100 * move).toFixed(0)}%`);
  }

  pick(side) {
    this.picked = this.canDecide && side !== this.picked ? side : null;
    this.draw();
  }

  /** Move the picked side, if it can go along this axis: 0 for x and 1 for y. */
  nudge(axis, steps) {
    if (this.picked % 2 !== axis) return;
    const { given, verdict, written } = this.scene.item;
    const isFine = !this.wholePixels && Math.max(extent(given, 0), extent(given, 1)) < MAX_SIZE_FOR_FINE_STEPS;
    const start = this.draft ?? (verdict === "rejected" ? written : this.proposal);
    this.#move(start, this.picked, steps * (isFine ? 0.25 : 1));
  }

  /** A side stays a pixel from its opposite, and goes past the image's edge no further than the original does. */
  #move(box, side, distance) {
    if (!this.canDecide || distance === 0) return;
    const { given, frame } = this.scene.item;
    const [low, high] =
      side < 2
        ? [Math.min(0, given[side]), box[side + 2] - 1]
        : [box[side - 2] + 1, Math.max(frame[side - 2], given[side])];
    const wanted = Number((box[side] + distance).toFixed(this.wholePixels ? 0 : 2));
    if (low <= high) this.draft = box.with(side, Math.min(Math.max(wanted, low), high));
    this.draw();
  }

  #hint() {
    if (!this.scene || this.scene.problem) return "";
    if (!this.canDecide) return "Only plain boxes that the run could use can be changed.";
    if (this.picked === null) return "To correct a side, drag it or press 1 to 4.";
    return `${this.picked % 2 ? "↑ ↓" : "← →"} move the ${SIDES[this.picked]} side. Esc lets go.`;
  }

  #title(...texts) {
    ["label", "verdict", "outcome", "image-name", "box-id"].forEach((id, at) => writeLong(id, texts[at]));
  }

  #notice(heading, text) {
    const notice = element("notice");
    notice.hidden = !heading;
    notice.firstElementChild.textContent = heading;
    notice.lastElementChild.textContent = text;
    element("panes").classList.remove("loading");
  }
}

const extent = (box, side) => box[(side % 2) + 2] - box[side % 2];

function caption(pane, box, quality, ...more) {
  const size = [0, 1].map((axis) => Number(extent(box, axis).toFixed(extent(box, axis) < 20 ? 1 : 0))).join(" × ");
  const facts = [size, ...(quality === null ? [] : [`quality ${quality.toFixed(2)}`]), ...more];
  pane.figure.querySelector("figcaption span").textContent = facts.join(" · ");
}
