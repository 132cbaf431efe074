let pendingSave = Promise.resolve();

/** Return the response body, as parsed by `parse`. If the server is unreachable, show a notice and return null. */
export async function fetchBody(url, options, parse = (response) => response.json()) {
  const body = await fetch(url, options)
    .then(parse)
    .catch(() => null);
  document.querySelector("#offline").hidden = body !== null;
  return body;
}

/** Call `save` after all earlier saves, so that the server receives them in order. */
export function enqueueSave(save) {
  pendingSave = pendingSave.then(save).catch(reportError);
}

/** Return a promise that resolves when all changes so far are saved. */
export function waitForSaves() {
  return pendingSave;
}
