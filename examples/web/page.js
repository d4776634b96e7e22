// The page: opening a photo, drawing boxes on it, and showing where they snap to.
import { load, refine, showPhoto } from "./tightbox.js";

const MIN_DRAG = 6; // In screen pixels. Anything less is a click.
const SNAP_MS = matchMedia("(prefers-reduced-motion)").matches ? 0 : 220;
const find = (selector) => document.querySelector(selector);
const canvas = find("#photo"), overlay = find("#overlay");

const entries = []; // For each box: {given, shown, rough, tight}. The last two are its rectangles.
let drag = null;
let latestCall = 0; // An answer to any earlier call is out of date.

const model = load("refine.onnx");
sayWhenLoaded(() => (find("#frame").hidden ? "The model is ready. Open a photo." : "Drag a rough box around an object."));

function say(text, isError = false) {
  find("#status").textContent = text;
  find("#status").classList.toggle("error", isError);
}

function sayWhenLoaded(text) {
  model.then(() => say(text()), (error) => say(`Cannot load the model: ${error.message}.`, true));
}

async function openPhoto(file) {
  if (!file) return;
  try {
    await showPhoto(file, canvas);
  } catch {
    return say(`This browser cannot read ${file.name} as an image. Try a JPEG or a PNG.`, true);
  }
  overlay.setAttribute("viewBox", `0 0 ${canvas.width} ${canvas.height}`);
  find("#frame").style.setProperty("--aspect", canvas.width / canvas.height);
  find("#frame").hidden = false;
  find("#empty").hidden = true;
  keepFirst(0);
}

function keepFirst(count) {
  for (const { rough, tight } of entries.splice(count)) {
    rough.remove();
    tight.remove();
  }
  update();
}

// Every box goes into each call, since a new box can tell the model where its neighbour ends.
async function update() {
  const call = ++latestCall;
  find("#undo").disabled = find("#clear").disabled = !entries.length;
  if (!entries.length) {
    showResults([]);
    return sayWhenLoaded(() => "Drag a rough box around an object.");
  }
  try {
    say("Tightening…");
    await model;
    if (call !== latestCall) return;
    const start = performance.now();
    const results = await refine(entries.map(({ given }) => given));
    if (call !== latestCall) return;
    showResults(results);
    const outcome = results.at(-1).changed ? "Tightened" : "The last box stays, as no move is likely to help. Checked";
    say(`${outcome} in ${Math.round(performance.now() - start)} ms.`);
  } catch (error) {
    say(`Cannot run the model: ${error.message}.`, true);
  }
}

function showResults(results) {
  find("#results").hidden = !results.length;
  find("tbody").replaceChildren();
  results.forEach(({ box, quality }, index) => {
    const entry = entries[index], row = find("tbody").insertRow();
    const cells = [index + 1, ...box.map(Math.round), Number.isNaN(quality) ? "" : quality.toFixed(2)];
    for (const text of cells) row.insertCell().textContent = text;
    row.onpointerenter = row.onpointerleave = ({ type }) => entry.tight.classList.toggle("chosen", type === "pointerenter");
    snap(entry, box);
  });
}

function snap(entry, target) {
  const from = entry.shown, start = performance.now();
  entry.shown = target;
  (function step() {
    if (entry.shown !== target) return;
    const left = SNAP_MS ? Math.max(0, 1 - (performance.now() - start) / SNAP_MS) : 0;
    place(entry.tight, target.map((end, side) => end + (from[side] - end) * left ** 3));
    if (left) requestAnimationFrame(step);
  })();
}

function addRectangle(kind) {
  const rectangle = document.createElementNS(overlay.namespaceURI, "rect");
  rectangle.classList.add(kind);
  return overlay.appendChild(rectangle);
}

function place(rectangle, [x, y, x2, y2]) {
  for (const [name, value] of Object.entries({ x, y, width: x2 - x, height: y2 - y })) rectangle.setAttribute(name, value);
}

/** The box between two pointer events, in the photo's pixels. */
function boxBetween(...events) {
  const { left, top, width, height } = overlay.getBoundingClientRect();
  const inside = (fraction) => Math.min(Math.max(fraction, 0), 1);
  const xs = events.map(({ clientX }) => inside((clientX - left) / width) * canvas.width);
  const ys = events.map(({ clientY }) => inside((clientY - top) / height) * canvas.height);
  return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
}

overlay.onpointerdown = (event) => {
  if (event.button || drag) return;
  overlay.setPointerCapture(event.pointerId);
  drag = { start: event, rough: addRectangle("rough") };
};
overlay.onpointermove = (event) => {
  if (event.pointerId === drag?.start.pointerId) place(drag.rough, boxBetween(drag.start, event));
};
overlay.onpointerup = overlay.onpointercancel = (event) => {
  if (event.pointerId !== drag?.start.pointerId) return;
  const { start, rough } = drag, given = boxBetween(start, event);
  drag = null;
  const length = Math.min(Math.abs(event.clientX - start.clientX), Math.abs(event.clientY - start.clientY));
  if (event.type === "pointercancel" || length < MIN_DRAG) return rough.remove();
  place(rough, given);
  entries.push({ given, shown: given, rough, tight: addRectangle("tight") });
  update();
};

find("#open").onclick = () => find("#file").click();
find("#undo").onclick = () => keepFirst(entries.length - 1);
find("#clear").onclick = () => keepFirst(0);
find("#file").onchange = ({ target }) => {
  openPhoto(target.files[0]);
  target.value = ""; // So that the same file can be chosen again.
};
document.onpaste = ({ clipboardData }) => openPhoto(clipboardData.files[0]);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dropping", event.type === "dragover");
  if (event.type === "drop") openPhoto(event.dataTransfer.files[0]);
};
