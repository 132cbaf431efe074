import { initColumnEditor } from "./columns.js";
import { initCommandForm, initRunSelection } from "./forms.js";
import { pollJobStatus } from "./progress.js";
import { waitForSaves } from "./requests.js";
import { initUpload } from "./upload.js";

// The token is in the cookie from here on, so remove it from the address bar.
const url = new URL(location);
if (url.searchParams.has("token")) {
  url.searchParams.delete("token");
  history.replaceState(null, "", url);
}

for (const [selector, initialize] of [
  ["#command-form", initCommandForm],
  ["#column-editor", initColumnEditor],
  ["#run-selection", initRunSelection],
  ["#upload", initUpload],
  ["[data-status-url]", pollJobStatus],
]) {
  const element = document.querySelector(selector);
  if (element) initialize(element);
}

// The page is marked busy while the next one loads, so that a second click cannot start a second job.
addEventListener("submit", (event) => {
  if (document.body.ariaBusy === "true") event.preventDefault();
  document.body.ariaBusy = "true";
});
addEventListener("click", async (event) => {
  const link = event.target.closest("a[href^='/']:not([href^='/download'])");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  document.body.ariaBusy = "true";
  await waitForSaves(); // The next page must show the last change.
  location.assign(link.href);
});
addEventListener("keydown", ({ key }) => {
  if (key === "Escape") document.body.ariaBusy = "false";
});
addEventListener("pageshow", () => {
  document.body.ariaBusy = "false";
});
