// Writing to the page. Names from the dataset are only ever set as `textContent`, so they stay text.

export const element = (id) => document.getElementById(id);
export const count = (number) => number.toLocaleString("en");
export const boxes = (number) => `${count(number)} ${number === 1 ? "box" : "boxes"}`;
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function write(id, text) {
  element(id).textContent = text;
}

/** For a text that may be cut short: the whole of it shows under the pointer. */
export function writeLong(id, text) {
  element(id).textContent = element(id).title = text;
}

let toastTimer;

/** An error stays until the next message, or until `toast("")`. */
export function toast(text, isError = false) {
  clearTimeout(toastTimer);
  Object.assign(element("toast"), { textContent: text, hidden: !text, className: isError ? "rejected" : "" });
  if (text && !isError) toastTimer = setTimeout(() => toast(""), 3500);
}

/** Shows a dialog, and resolves to the value of the button that closed it. */
export function ask(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }));
}
