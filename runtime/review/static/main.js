// Starts the page, and connects its buttons and keys to the controller.

import { connect } from "./api.js";
import { Controller } from "./controller.js";
import { setUpFilter } from "./filter.js";
import { ask, boxes, count, element, toast, write, writeLong } from "./page.js";

const ARROWS = { ArrowLeft: [0, -1], ArrowUp: [1, -1], ArrowRight: [0, 1], ArrowDown: [1, 1] };
const ZOOM_STEP = 1.5;

/** Each command with its button's id, and its keys. */
function commandsOf(review) {
  const { stage } = review;
  const hideBoxes = () => Object.assign(stage, { bare: true }).draw();
  return [
    ["accept", "a", () => review.decide("accepted")],
    ["reject", "r", () => review.decide("rejected")],
    [null, "c", () => review.decide("undecided")],
    ["undo", "u", () => review.undo()],
    ["open-bulk", "b", () => review.decideFilter()],
    ["decide-rest", "", () => review.decideFilter(review.progress.sample.filter)],
    ["open-apply", "p", () => review.apply()],
    ["draw-sample", "n", () => review.drawSample()],
    ["toggle-sample", "s", () => review.toggleSample()],
    ["previous", "", () => review.go((position) => position - 1)],
    ["next", "", () => review.go((position) => position + 1)],
    ["whole", "w", () => review.look({ whole: !review.whole })],
    ["zoom-in", "+=", () => review.look({ zoom: ZOOM_STEP })],
    ["zoom-out", "-", () => review.look({ zoom: 1 / ZOOM_STEP })],
    ["open-help", "?", () => ask(element("help"))],
    [null, "h", hideBoxes],
    [null, "f", () => element("filter").elements.decision.focus()],
    [null, "g", () => element("position").select()],
    ...[0, 1, 2, 3].map((side) => [null, `${side + 1}`, () => stage.pick(side)]),
  ];
}

/** With a layout that has no Latin letters, or that needs Shift for digits, a key counts by its place. */
function keyOf({ key, code }) {
  if (/^[a-z0-9+=?-]$/i.test(key)) return key.toLowerCase();
  return code.match(/^(?:Key|Digit)(.)$/)?.[1].toLowerCase() ?? key;
}

function listenToKeys(review, byKey) {
  const { stage } = review;
  const release = () => {
    Object.assign(stage, { bare: false }).draw();
    review.saveDraft();
  };
  addEventListener("keydown", (event) => {
    if (document.querySelector("dialog[open]") || event.altKey || event.isComposing || !event.key) return;
    const key = keyOf(event);
    const isInField = event.target.matches("input, select");
    if (key === "Escape" || (key === "Enter" && event.target.matches("input"))) {
      event.target.blur();
      stage.pick(null);
      return toast("");
    }
    if (isInField) return;
    const command = event.ctrlKey || event.metaKey ? key === "z" && !event.shiftKey && byKey.get("u") : byKey.get(key);
    const [axis, direction] = (!event.ctrlKey && !event.metaKey && ARROWS[key]) || [];
    if (command) {
      if (!event.repeat) command(); // A key that is held down must not decide box after box.
    } else if (direction && stage.picked !== null) {
      stage.nudge(axis, direction * (event.shiftKey ? 10 : 1));
    } else if (axis === 0) {
      review.go((position) => position + direction);
    } else return;
    event.preventDefault();
  });
  addEventListener("keyup", (event) => (event.key in ARROWS || keyOf(event) === "h") && release());
  addEventListener("blur", release);

  // After a choice with the mouse, keys are commands again. Otherwise A would pick a class that starts with A.
  let usesPointer = false;
  addEventListener("pointerdown", () => (usesPointer = true));
  addEventListener("keydown", () => (usesPointer = false));
  addEventListener("change", ({ target }) => usesPointer && target.matches("select") && target.blur());
  addEventListener("click", ({ target }) => usesPointer && target.closest("button")?.blur());
}

async function start() {
  const overview = await connect();
  document.title = `${overview.name} · tightbox review`;
  writeLong("name", overview.name);
  write("size", `${overview.format} · ${boxes(overview.boxes)} in ${count(overview.images)} image${overview.images === 1 ? "" : "s"}`);
  setUpFilter(overview, () => review.select());
  const review = new Controller(overview);

  const byKey = new Map();
  for (const [id, keys, command] of commandsOf(review)) {
    if (id) element(id).onclick = () => command();
    for (const key of keys) byKey.set(key, command);
  }
  listenToKeys(review, byKey);
  element("position").onchange = ({ target: { valueAsNumber } }) =>
    review.go((position) => (Number.isNaN(valueAsNumber) ? position : Math.round(valueAsNumber) - 1));
  await review.select();

  let resizing;
  addEventListener("resize", () => {
    clearTimeout(resizing);
    resizing = setTimeout(() => review.show(), 100);
  });
  addEventListener("focus", () => review.refresh());
}

start().catch((error) => toast(error.message, true));
