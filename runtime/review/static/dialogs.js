// The two questions that the page asks before it changes much: deciding a whole filter, and applying.

import { call } from "./api.js";
import { describeFilter } from "./filter.js";
import { ask, boxes, count, element, write } from "./page.js";
import { decidedIn } from "./progress.js";

/** Resolves to the verdict for the filter's boxes, or to "" if the person cancels. */
export function askBulkVerdict(filter, counts) {
  const { undecided } = counts;
  const decided = decidedIn(counts);
  write("bulk-filter", `Filter: ${describeFilter(filter)}`);
  const others = decided ? ` Clear forgets the decisions that were made already, on ${boxes(decided)}.` : "";
  const first = undecided ? `Accept and Reject change only what is undecided: ${boxes(undecided)}.` : "Nothing here is undecided.";
  write("bulk-text", `${first}${others}${undecided || decided ? " You can undo this." : ""}`);
  for (const [verdict, text, number] of [
    ["accepted", "Accept", undecided],
    ["rejected", "Reject", undecided],
    ["undecided", "Clear", decided],
  ]) {
    const button = element("bulk").querySelector(`[value=${verdict}]`);
    Object.assign(button, { textContent: `${text} ${count(number)}`, hidden: !number });
  }
  return ask(element("bulk"));
}

/** `onProgress` is called after each time that the annotations are written. */
export function offerToApply(target, counts, onProgress) {
  const [result, button] = [element("apply-result"), element("write")];
  const report = (textContent, className) => Object.assign(result, { textContent, className, hidden: !textContent });
  const showCounts = (all) => Object.entries(all).forEach(([verdict, number]) => write(`apply-${verdict}`, count(number)));
  write("apply-target", target);
  showCounts(counts);
  report("", "");
  button.onclick = async () => {
    button.disabled = true;
    report("Writing…", "");
    try {
      const { changed, decisions, progress } = await call("/apply", {});
      showCounts(decisions);
      report(`Written. ${boxes(changed)} ${changed === 1 ? "differs" : "differ"} from your input.`, "accepted");
      onProgress(progress);
    } catch (error) {
      report(`Not applied. ${error.message}`, "rejected");
    }
    button.disabled = false;
    element("close-apply").focus();
  };
  return ask(element("apply"));
}
