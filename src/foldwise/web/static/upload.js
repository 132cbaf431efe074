import { fetchBody } from "./requests.js";
import { reloadWithTable } from "./forms.js";

/** Upload the files that are selected in `fileInput` or dropped anywhere on the page. */
export function initUpload(fileInput) {
  const statusElement = document.querySelector("#upload-status");

  function showStatus(text, { isError = false } = {}) {
    statusElement.textContent = text;
    statusElement.classList.toggle("failed", isError);
  }

  async function uploadFiles(files) {
    let firstTableName;
    for (const file of files) {
      if (file.size > Number(fileInput.dataset.maxBytes)) {
        return showStatus(fileInput.dataset.tooLargeMessage, { isError: true });
      }
      showStatus(`Uploading ${file.name}…`);
      const query = new URLSearchParams({ name: file.name });
      const response = await fetchBody(`/upload?${query}`, { method: "POST", body: file });
      if (!response?.name) {
        return showStatus(response?.error ?? `${file.name} could not be uploaded.`, { isError: true });
      }
      showStatus(`${response.name} was uploaded.`);
      if (response.is_table) firstTableName ??= response.name;
    }
    if (!firstTableName) return;
    if (fileInput.form) reloadWithTable(fileInput.form, firstTableName);
    else location.assign(`/table?${new URLSearchParams({ data: firstTableName })}`);
  }

  fileInput.addEventListener("change", () => {
    // Clearing the input lets the same file be selected again.
    uploadFiles([...fileInput.files]).finally(() => {
      fileInput.value = "";
    });
  });
  addEventListener("dragover", (event) => {
    event.preventDefault();
    document.body.classList.add("dragging");
  });
  addEventListener("dragleave", () => document.body.classList.remove("dragging"));
  addEventListener("drop", (event) => {
    event.preventDefault();
    document.body.classList.remove("dragging");
    uploadFiles([...event.dataTransfer.files]);
  });
}
