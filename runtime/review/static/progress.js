// How far the review has come: the header's counts, and what the random sample says.

import { describeFilter } from "./filter.js";
import { boxes, count, element, write } from "./page.js";

export const decidedIn = (counts) => counts.accepted + counts.rejected + counts.edited;

export function showProgress({ counts, applied, revision, sample }, inSample) {
  const decided = decidedIn(counts);
  const total = decided + counts.undecided;
  write("counts", `${count(decided)} of ${count(total)} decided`);
  element("bar").title = Object.entries(counts).map(([verdict, number]) => `${count(number)} ${verdict}`).join(", ");
  for (const part of element("bar").children) part.style.width = `${(100 * counts[part.className]) / total}%`;
  showSaving(revision === 0 ? "" : applied ? "Saved and applied" : "Saved, not applied");
  showSample(sample, inSample);
}

export function showSaving(text, failed = false) {
  Object.assign(element("saved"), { textContent: text, className: failed ? "rejected" : "" });
}

function showSample(sample, inSample) {
  element("in-sample").hidden = !inSample;
  element("sample-intro").hidden = Boolean(sample);
  element("sample-result").hidden = !sample;
  if (!sample) return;
  const { estimate, indices, population, filter } = sample;
  write("toggle-text", inSample ? "Leave" : "Open");
  element("interval").hidden = !estimate;
  const drawn = `The sample is ${count(indices.length)} of ${boxes(population)} (${describeFilter(filter)}).`;
  if (!estimate) {
    write("sample-fraction", "");
    write("sample-interval", "Decide the sample's boxes in order.");
    write("sample-detail", drawn);
    return;
  }
  const { fraction, low, high, judged, accepted, skipped } = estimate;
  // Only a sample with no exception reads 100%, and the interval is rounded outwards.
  write("sample-fraction", `${Math.min(Math.round(100 * fraction), accepted < judged ? 99 : 100)}%`);
  write("sample-interval", "would be accepted");
  const [range, mark] = element("interval").children;
  Object.assign(range.style, { left: `${100 * low}%`, width: `${100 * (high - low)}%` });
  mark.style.left = `${100 * fraction}%`;
  const interval = `95% interval: ${Math.floor(100 * low)}% to ${Math.ceil(100 * high)}%.`;
  const skips = skipped ? `, and skipped ${count(skipped)}` : "";
  write("sample-detail", `${interval} You accepted ${count(accepted)} of ${count(judged)}${skips}. ${drawn}`);
}
