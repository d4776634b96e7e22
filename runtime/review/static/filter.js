// The filter's form. Its state is kept in the page's address, so that a reload or a bookmark restores it.

import { capitalised, count, element } from "./page.js";

const form = element("filter");
const MAX_NAME_LENGTH = 60;
const SCALES = { label: 1, min_quality: 1, max_quality: 1, min_move: 100, max_move: 100 };
let classNames = [];

const shortened = (name) => ([...name].length > MAX_NAME_LENGTH ? `${[...name].slice(0, MAX_NAME_LENGTH).join("")}…` : name);
/** Keeps a right-to-left name from reordering the text around it. */
const isolated = (name) => `\u2068${shortened(name)}\u2069`;

export function setUpFilter({ classes, outcomes }, onChange) {
  classNames = classes.map(([name]) => name);
  classes.forEach(([name, boxes], at) => form.elements.label.add(new Option(`${isolated(name)} (${count(boxes)})`, at)));
  for (const [name, boxes] of outcomes) form.elements.outcome.add(new Option(`${capitalised(name)} (${count(boxes)})`, name));
  for (const [name, value] of new URLSearchParams(location.hash.slice(1))) {
    const field = form.elements.namedItem(name);
    if (field && (!field.options || [...field.options].some((option) => option.value === value))) field.value = value;
  }
  const changed = () => {
    if (!form.reportValidity()) return;
    history.replaceState(null, "", `#${new URLSearchParams(new FormData(form))}`);
    onChange();
  };
  form.onchange = changed;
  form.onreset = () => setTimeout(changed); // The fields are reset after this event.
  form.onsubmit = (event) => event.preventDefault();
}

/** The filter as the server takes it. */
export function readFilter() {
  const given = [...new FormData(form)].filter(([, value]) => value !== "");
  return Object.fromEntries(given.map(([name, value]) => [name, name in SCALES ? value / SCALES[name] : value]));
}

export function describeFilter({ label, outcome, decision, image, min_quality, max_quality, min_move, max_move }) {
  const percent = (fraction) => `${Number((100 * fraction).toFixed(2))}%`;
  const parts = [
    label != null && `class ${isolated(classNames[label])}`,
    outcome,
    decision,
    image && `image name has ${isolated(image)}`,
    min_quality != null && `quality ≥ ${min_quality}`,
    max_quality != null && `quality ≤ ${max_quality}`,
    min_move != null && `move ≥ ${percent(min_move)}`,
    max_move != null && `move ≤ ${percent(max_move)}`,
  ];
  return parts.filter(Boolean).join(" · ") || "all boxes";
}
