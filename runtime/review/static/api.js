// Calls to the server. Each either succeeds or throws an Error whose message is fit to show.

import { capitalised } from "./page.js";

let base = "api";

async function request(path, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(base + path, options).catch(() => {
    throw new Error("The server does not answer. Start tightbox review again: every earlier decision is saved.");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: `the server failed (${response.status})` }));
  throw Object.assign(new Error(`${capitalised(detail)}.`), { isConflict: response.status === 409 });
}

/** A GET, or with a body a POST. */
export const call = async (path, body) => (await request(path, body)).json();

/** Returns the overview. Later calls name its review, so that they can never reach another dataset on this port. */
export async function connect() {
  const overview = await call("");
  base = `api/${overview.id}`;
  return overview;
}

export async function fetchCrop(image, query) {
  return createImageBitmap(await (await request(`/images/${image}?${new URLSearchParams(query)}`)).blob());
}
