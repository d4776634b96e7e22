// What a page needs of tightbox: load(), showPhoto() and refine(). The work is done in worker.js.
const worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
const failure = new Promise((_, reject) => {
  worker.onerror = () => reject(new Error("onnxruntime-web cannot be loaded; run 'npm install' in the page's folder"));
});

function ask(name, argument, transfer = []) {
  const { port1, port2 } = new MessageChannel();
  worker.postMessage({ name, argument }, [port2, ...transfer]);
  const answer = new Promise((resolve, reject) => {
    port1.onmessage = ({ data }) => ("error" in data ? reject(new Error(data.error)) : resolve(data.result));
  });
  return Promise.race([answer, failure]);
}

/** Load a packed file. */
export const load = (url) => ask("load", url);

/** Draw an image file upright on a canvas, and make it the image of later calls to refine(). */
export async function showPhoto(file, canvas) {
  // Like tightbox in Python, the model gets the stored pixel values, with no colour profile applied.
  const bitmap = await createImageBitmap(file, { colorSpaceConversion: "none" });
  Object.assign(canvas, { width: bitmap.width, height: bitmap.height });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.fillStyle = "white";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(bitmap, 0, 0);
  bitmap.close();
  const { data, width, height } = context.getImageData(0, 0, canvas.width, canvas.height);
  await ask("setImage", { data, width, height }, [data.buffer]);
}

/** For each [x1, y1, x2, y2] in the image's pixels, {box, quality, changed}. The boxes are each other's neighbours. */
export const refine = (boxes) => ask("refine", boxes);
