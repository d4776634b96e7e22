// One of the two pictures: it draws a crop with its boxes, and reports a side that is being dragged.

export const SIDES = ["left", "top", "right", "bottom"];
const MAX_SMOOTH_ZOOM = 5; // From this many CSS pixels to an image's pixel, each is drawn as a square.
const MIN_VISIBLE_SIZE = 14; // A box that is smaller on screen gets a ring around it.
const MIN_HANDLE_LENGTH = 16;

export class Pane {
  /** `onDrag` gets the box at the start of the drag, the side, and how far that has moved. */
  constructor(figure, onDrag, onDrop) {
    this.figure = figure;
    this.canvas = figure.querySelector("canvas");
    this.handles = SIDES.map((name, side) => {
      const handle = Object.assign(document.createElement("div"), { className: `handle ${name}`, hidden: true });
      handle.onpointerdown = (down) => {
        if (down.button !== 0) return;
        const { box, view } = this;
        const axis = side % 2 ? "clientY" : "clientX";
        down.preventDefault();
        document.activeElement.blur();
        handle.setPointerCapture(down.pointerId);
        handle.onpointermove = (move) => onDrag(box, side, (move[axis] - down[axis]) / view.scale);
        handle.onlostpointercapture = () => {
          handle.onpointermove = null;
          onDrop();
        };
      };
      this.canvas.after(handle);
      return handle;
    });
  }

  /** `ghost` is a box to compare with, `picked` the side that the keyboard moves, and `bare` hides all boxes. */
  draw(scene, { box, neighbours, ghost, picked, bare }) {
    const { view } = scene;
    Object.assign(this, { box, view });
    this.canvas.width = Math.round(view.width * devicePixelRatio);
    this.canvas.height = Math.round(view.height * devicePixelRatio);
    const pen = this.canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    if (scene.bitmap) {
      const where = this.#onScreen(scene.covers);
      pen.imageSmoothingEnabled = where[2] / scene.bitmap.width < MAX_SMOOTH_ZOOM;
      pen.imageSmoothingQuality = "high";
      pen.drawImage(scene.bitmap, ...where);
    }
    const [x, y, width, height] = this.#onScreen(box);
    this.#placeHandles([x, y, width, height], picked, bare || !scene.item.decidable);
    if (bare) return;

    const style = getComputedStyle(this.figure);
    const colour = style.getPropertyValue("--colour");
    stroke(pen, this.#outlines(neighbours, 0.5), "#ffffffa8", 1);
    if (ghost) stroke(pen, this.#outlines([ghost], 0.5), style.getPropertyValue("--original"), 1, [5, 4]);
    stroke(pen, this.#outlines([box], 1), colour, 2);
    if (Math.max(width, height) < MIN_VISIBLE_SIZE) {
      const ring = new Path2D();
      ring.arc(x + width / 2, y + height / 2, 2 * MIN_VISIBLE_SIZE, 0, 2 * Math.PI);
      stroke(pen, ring, colour, 2);
    }
    if (picked !== null) stroke(pen, this.#outlines([box.with((picked + 2) % 4, box[picked])], 0), "#fff", 2);
  }

  #onScreen([x1, y1, x2, y2]) {
    const { x, y, scale } = this.view;
    return [(x1 - x) * scale, (y1 - y) * scale, (x2 - x1) * scale, (y2 - y1) * scale];
  }

  /** Each line lies just outside its box, so that it hides none of the object. */
  #outlines(boxes, outside) {
    const path = new Path2D();
    for (const box of boxes) {
      const [x, y, width, height] = this.#onScreen(box);
      path.rect(x - outside, y - outside, width + 2 * outside, height + 2 * outside);
    }
    return path;
  }

  #placeHandles([x, y, width, height], picked, hidden) {
    const along = (start, length) => {
      const size = Math.max(length, MIN_HANDLE_LENGTH);
      return [`${start + (length - size) / 2}px`, `${size}px`];
    };
    const [[left, across], [top, down]] = [along(x, width), along(y, height)];
    [x - 1, y - 1, x + width + 1, y + height + 1].forEach((at, side) => {
      const handle = this.handles[side];
      Object.assign(handle.style, side % 2 ? { left, width: across, top: `${at}px` } : { top, height: down, left: `${at}px` });
      handle.classList.toggle("picked", side === picked);
      handle.hidden = hidden;
    });
  }
}

/** A dark line beneath keeps it visible on a bright image. */
function stroke(pen, path, colour, width, dashes = []) {
  pen.setLineDash(dashes);
  Object.assign(pen, { strokeStyle: "#00000059", lineWidth: width + 1.5 }).stroke(path);
  Object.assign(pen, { strokeStyle: colour, lineWidth: width }).stroke(path);
}
