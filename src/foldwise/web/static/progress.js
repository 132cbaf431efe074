import { fetchBody } from "./requests.js";

const POLL_INTERVAL_MS = 500;
const RETRY_INTERVAL_MS = 2000;

/** Display a job's progress until its state changes, and then load the page for the new state. */
export async function pollJobStatus(panel, shownHtml = "") {
  const status = await fetchBody(panel.dataset.statusUrl);
  if (!status) {
    setTimeout(pollJobStatus, RETRY_INTERVAL_MS, panel);
  } else if (status.result) {
    location.replace(status.result);
  } else if (status.state !== panel.dataset.state) {
    location.reload();
  } else {
    if (status.html !== shownHtml) panel.innerHTML = status.html;
    setTimeout(pollJobStatus, POLL_INTERVAL_MS, panel, status.html);
  }
}
