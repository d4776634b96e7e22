// Runs the packed file away from the page's thread, so that drawing stays smooth. This is all the ONNX Runtime code.
import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";

ort.env.wasm.numThreads = 1; // More would need the server to send cross-origin isolation headers.

let session, image;

const handlers = {
  async load(url) {
    const response = await fetch(url);
    if (!response.ok) throw new Error(`${url} is missing; write it with 'tightbox pack --out'`);
    session = await ort.InferenceSession.create(await response.arrayBuffer());
  },

  // A canvas holds RGBA, and the file takes RGB.
  setImage({ data, width, height }) {
    const rgb = new Uint8Array(width * height * 3);
    for (let from = 0, to = 0; to < rgb.length; from += 4, to += 3) {
      rgb[to] = data[from];
      rgb[to + 1] = data[from + 1];
      rgb[to + 2] = data[from + 2];
    }
    image = new ort.Tensor("uint8", rgb, [height, width, 3]);
  },

  async refine(boxes) {
    const input = new ort.Tensor("float32", Float32Array.from(boxes.flat()), [boxes.length, 4]);
    const { refined, quality, changed } = await session.run({ image, boxes: input });
    return boxes.map((_, row) => ({
      box: Array.from(refined.data.subarray(4 * row, 4 * row + 4)),
      quality: quality.data[row],
      changed: Boolean(changed.data[row]),
    }));
  },
};

// One request at a time, in the order that they came.
let queue = Promise.resolve();
onmessage = ({ data: { name, argument }, ports: [reply] }) => {
  queue = queue
    .then(() => handlers[name](argument))
    .then((result) => reply.postMessage({ result }), (error) => reply.postMessage({ error: `${error.message ?? error}` }));
};
