// The boxes and crops that were fetched lately. An *item* is the server's description of one box.

import { call, fetchCrop } from "./api.js";
import { cropOf, viewOf } from "./views.js";

const MAX_KEPT = 24;
const items = new Map();
const crops = new Map();

/** Keeps promises, so that a box which is still being prefetched is not asked for twice. A failure is not kept. */
function cached(map, key, fetch) {
  let promise = map.get(key);
  if (!promise) {
    promise = fetch();
    promise.catch(() => map.delete(key));
  }
  map.delete(key);
  map.set(key, promise);
  if (map.size > MAX_KEPT) map.delete(map.keys().next().value);
  return promise;
}

/** After any decision, since it also changes how the box shows as a neighbour. Crops stay valid. */
export const forgetItems = () => items.clear();

/** All that is needed to draw a box: its item, and either the view and its crop, or a `problem`. */
export async function loadScene(index, camera) {
  const item = await cached(items, index, () => call(`/boxes/${index}`));
  if (item.problem) {
    items.delete(index);
    return { item, problem: item.problem };
  }
  const view = viewOf(item, camera);
  const crop = cropOf(item, view);
  if (!crop) return { item, view };
  try {
    const key = JSON.stringify([item.image, crop.query]);
    return { item, view, covers: crop.covers, bitmap: await cached(crops, key, () => fetchCrop(item.image, crop.query)) };
  } catch (error) {
    return { item, problem: error.message };
  }
}
