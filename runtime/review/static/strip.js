// The row of small pictures around the current box. Filling it is what prefetches the next boxes.

import { element } from "./page.js";
import { loadScene } from "./store.js";

const REACH = 5;
const [WIDTH, HEIGHT] = [144, 108];
// The next box first, then the one that may just have been decided.
const ORDER = [0, 1, -1, 2, 3, 4, 5, -2, -3, -4, -5];

export class Strip {
  #buttons = new Map(); // By the box's index, so that a picture stays as the strip slides.
  #filling = null;

  constructor(onChoose) {
    this.onChoose = onChoose;
  }

  /** One box is fetched at a time, so that the server is free for a box that the person jumps to. */
  async fill(queue, position, camera) {
    const filling = (this.#filling = {});
    const earlier = this.#buttons;
    this.#buttons = new Map();
    const places = Array.from({ length: 2 * REACH + 1 }, (_, at) => position - REACH + at);
    const buttons = places.map((place) => {
      const index = queue[place];
      const button = earlier.get(index) ?? newButton();
      if (index !== undefined) this.#buttons.set(index, button);
      button.setAttribute("aria-current", place === position);
      button.setAttribute("aria-label", `Box ${place + 1}`);
      return Object.assign(button, { disabled: index === undefined, onclick: () => this.onChoose(place) });
    });
    element("strip").replaceChildren(...buttons);
    for (const index of ORDER.map((offset) => queue[position + offset]).filter((each) => each !== undefined)) {
      const scene = await loadScene(index, camera).catch(() => null); // It is reported if the box is opened.
      if (filling !== this.#filling || !scene) return;
      this.mark(scene.item);
      paint(this.#buttons.get(index).firstChild, scene);
    }
  }

  mark({ index, verdict, label }) {
    Object.assign(this.#buttons.get(index) ?? {}, { className: verdict, title: label });
  }
}

function newButton() {
  const button = Object.assign(document.createElement("button"), { tabIndex: -1 });
  button.append(Object.assign(document.createElement("canvas"), { width: WIDTH, height: HEIGHT }));
  return button;
}

function paint(canvas, { bitmap, view, covers }) {
  if (!bitmap || canvas.bitmap === bitmap) return;
  canvas.bitmap = bitmap;
  const pen = canvas.getContext("2d");
  const shrink = Math.max(WIDTH / view.width, HEIGHT / view.height);
  const [x1, y1, x2, y2] = covers;
  pen.reset();
  pen.translate((WIDTH - view.width * shrink) / 2, (HEIGHT - view.height * shrink) / 2);
  pen.scale(shrink * view.scale, shrink * view.scale);
  pen.drawImage(bitmap, x1 - view.x, y1 - view.y, x2 - x1, y2 - y1);
}
