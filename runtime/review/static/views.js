// Which part of an image a pane shows. A box is [x1, y1, x2, y2], in the pixels that the annotations use.

const CONTEXT = 1.55; // How much larger than the box the view is.
const MIN_VIEW_PIXELS = 20;
const MAX_CROP_SIDE = 4096;

export const sameBox = (a, b) => a.every((side, at) => Math.abs(side - b[at]) < 0.005);

export function union(...boxes) {
  return [0, 1, 2, 3].map((side) => (side < 2 ? Math.min : Math.max)(...boxes.map((box) => box[side])));
}

/** The view of a pane of `width` x `height` CSS pixels: its top left corner, and its CSS pixels per box pixel. */
export function viewOf(item, { width, height, zoom, whole }) {
  const around = union(item.given, item.tight, item.written);
  const showsAll = whole || around[2] <= around[0] || around[3] <= around[1]; // An invalid row has no box.
  const [x1, y1, x2, y2] = showsAll ? union(around, [0, 0, ...item.frame]) : around;
  const fit = (w, h) => Math.min(width / w, height / h);
  const padded = (extent) => Math.max(extent * CONTEXT, MIN_VIEW_PIXELS);
  const scale = showsAll ? fit(x2 - x1, y2 - y1) * 0.96 : fit(padded(x2 - x1), padded(y2 - y1)) * zoom;
  return { x: (x1 + x2 - width / scale) / 2, y: (y1 + y2 - height / scale) / 2, scale, width, height };
}

/** The crop to ask for, in whole pixels of the image file, and the box that it covers. Null if the view misses it. */
export function cropOf(item, view) {
  const ratio = (side) => item.image_size[side % 2] / item.frame[side % 2];
  const seen = [view.x, view.y, view.x + view.width / view.scale, view.y + view.height / view.scale];
  const region = seen.map((value, side) => {
    const whole = (side < 2 ? Math.floor : Math.ceil)(value * ratio(side));
    return Math.min(Math.max(whole, 0), item.image_size[side % 2]);
  });
  const [x1, y1, x2, y2] = region;
  if (x2 <= x1 || y2 <= y1) return null;
  const onScreen = Math.ceil((Math.max(x2 - x1, y2 - y1) / ratio(0)) * view.scale * devicePixelRatio);
  const query = { x1, y1, x2, y2, max_side: Math.min(onScreen, MAX_CROP_SIDE) };
  return { query, covers: region.map((value, side) => value / ratio(side)) };
}
