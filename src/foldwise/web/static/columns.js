import { enqueueSave, fetchBody } from "./requests.js";

/** Save each change of a column's type or role, and show the table as it is then read. */
export function initColumnEditor(editor) {
  let pendingCount = 0;

  editor.addEventListener("change", ({ target }) => {
    const row = target.closest("[data-column]");
    if (!row) return;
    const body = new URLSearchParams({ column: row.dataset.column, [target.name]: target.value });
    pendingCount += 1;
    editor.ariaBusy = "true";
    enqueueSave(async () => {
      const html = await fetchBody(editor.dataset.url, { method: "POST", body }, (response) => response.text());
      pendingCount -= 1;
      if (pendingCount) return; // The response lacks a later change.
      if (html) replaceRegions(new DOMParser().parseFromString(html, "text/html"));
      editor.ariaBusy = "false";
    });
  });
}

function replaceRegions(page) {
  // If the file has been changed or deleted, the page has other regions.
  if (!page.querySelector("#columns")) return location.reload();
  const focusedId = document.activeElement.id;
  for (const region of page.querySelectorAll("[data-refresh]")) {
    document.getElementById(region.id).replaceWith(region);
  }
  document.getElementById(focusedId)?.focus({ preventScroll: true });
}
