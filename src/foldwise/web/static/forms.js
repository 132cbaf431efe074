import { enqueueSave, fetchBody, waitForSaves } from "./requests.js";

const PLAN_DELAY_MS = 500;
const TABLE_INDEPENDENT_FIELDS = ["format", "interval", "threshold", "positive", "reasons", "name", "jobs"];

/** Reload a run's form with another table, so that it offers that table's columns. */
export async function reloadWithTable(form, tableName) {
  const values = [...new FormData(form)].filter(([name, value]) => value && TABLE_INDEPENDENT_FIELDS.includes(name));
  const query = new URLSearchParams([["run", form.elements.run.value], ["data", tableName], ...values]);
  document.body.ariaBusy = "true";
  await waitForSaves();
  location.assign(`${form.getAttribute("action")}?${query}`);
}

/** Save a command's form as it is edited, and show what the server derives from its values. */
export function initCommandForm(form) {
  const actionUrl = form.getAttribute("action");
  const planPanel = document.querySelector("#plan");
  let revision = 0; // A response is shown only if there has been no change since its request.
  let pendingPlan = Promise.resolve();

  function postValues(path) {
    return fetchBody(`${actionUrl}/${path}`, { method: "POST", body: new URLSearchParams(new FormData(form)) });
  }

  function isCurrent(requestRevision) {
    return requestRevision === revision && document.body.ariaBusy !== "true";
  }

  function requestPlan(requestRevision) {
    pendingPlan = pendingPlan.then(async () => {
      const plan = isCurrent(requestRevision) && (await postValues("plan"));
      if (!plan || requestRevision !== revision) return;
      planPanel.innerHTML = plan.html;
      planPanel.ariaBusy = "false";
      for (const [key, text] of Object.entries(plan.errors)) showError(getField(key), text);
    });
  }

  form.addEventListener("input", ({ target }) => {
    if (target.type === "file") return;
    if (target.name === "data") return reloadWithTable(form, target.value);
    if (target.name === "target") resetTargetOptions(form);
    revision += 1;
    const requestRevision = revision;
    if (planPanel) planPanel.ariaBusy = "true";
    removeValuesFromUrl(form);
    enqueueSave(async () => {
      const update = requestRevision === revision && (await postValues("command"));
      if (!update || requestRevision !== revision) return;
      showUpdate(form, update);
      if (planPanel) setTimeout(requestPlan, PLAN_DELAY_MS, requestRevision);
    });
  });
  form.addEventListener("submit", () => {
    revision += 1; // The submission saves the values.
    removeValuesFromUrl(form);
  });
  if (planPanel) requestPlan(revision);
}

/** Enable the comparison once two runs are selected. */
export function initRunSelection(form) {
  function updateButton() {
    form.querySelector("button").disabled = form.querySelectorAll(":checked").length < 2;
  }
  form.addEventListener("input", updateButton);
  addEventListener("pageshow", updateButton);
}

/** Make Back and Reload open the saved values, instead of those that the page was opened with. */
function removeValuesFromUrl(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([name]) => ["run", "data"].includes(name)));
  history.replaceState(null, "", `${form.getAttribute("action")}?${query}`);
}

function resetTargetOptions(form) {
  for (const name of ["positive", "task"]) {
    if (form.elements[name]) form.elements[name].value = "";
  }
}

function showUpdate(form, { command, errors, hidden, controls }) {
  for (const [key, html] of Object.entries(controls)) replaceControl(getField(key), html);
  for (const field of form.querySelectorAll("[data-key]")) {
    field.hidden = hidden.includes(field.dataset.key);
    showError(field, errors[field.dataset.key] ?? "");
  }
  document.querySelector("#error-message")?.remove();
  showCommandLine(command);
}

/** Update a control's texts and choices. The element remains, and so do its focus and its value. */
function replaceControl(field, html) {
  const newField = new DOMParser().parseFromString(html, "text/html");
  const [input, newInput] = [field, newField].map((parent) => parent?.querySelector("select, input"));
  if (!input) return;
  field.querySelector("label").textContent = newField.querySelector("label").textContent;
  if (input.tagName === "INPUT") input.placeholder = newInput.placeholder;
  else if (input.textContent !== newInput.textContent) input.innerHTML = newInput.innerHTML;
}

function showError(field, text) {
  if (!field) return;
  field.querySelector(".field-error").textContent = text;
  field.querySelector("[aria-describedby]").ariaInvalid = text ? "true" : null;
  if (text) field.closest("details")?.setAttribute("open", "");
}

/** Display a command line with each token in a span, so that no line breaks after the dashes of a flag. */
function showCommandLine(commandLine) {
  const createToken = (textContent) => Object.assign(document.createElement("span"), { className: "token", textContent });
  const nodes = commandLine ? commandLine.split(" ").flatMap((token) => [" ", createToken(token)]) : [];
  document.querySelector("#command").replaceChildren(...nodes.slice(1));
}

function getField(key) {
  return document.querySelector(`[data-key="${key}"]`);
}
