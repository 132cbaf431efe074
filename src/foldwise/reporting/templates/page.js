// Shows the variant of each fragment and chart that the controls select, and runs the table of contents.

// The widths at which charts are drawn for print, whatever the window's. The print style sheet scales them to the page.
const PRINT_WIDTH_PX = { half: 430, wide: 900 };
const CURRENT_SECTION_OFFSET_PX = 140; // The last section that starts above this line is the current one.
const LONG_WORD_PATTERN = /\S{13}/;

async function readReportData() {
  const bytes = toBytes(atob(document.getElementById("report-data").textContent));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

function readControls() {
  return {
    classIndex: document.getElementById("positive-class")?.value,
    mode: document.querySelector("[name=mode]:checked")?.value,
    foldIndex: document.getElementById("fold")?.value,
    showTraining: document.getElementById("training-rows")?.checked,
  };
}

/** Return the most specific key of `variants` that matches the controls. page_content.py defines the keys. */
function findVariantKey(variants, { classIndex, mode, foldIndex }) {
  const keys = [`${classIndex}/${mode}/${foldIndex}`, `${classIndex}/${mode}`, classIndex, ""];
  return keys.find((key) => key in variants);
}

function updateFragments(fragments, controls) {
  for (const element of queryAll("report-fragment")) {
    const variants = fragments[element.dataset.index];
    const key = findVariantKey(variants, controls);
    if (key !== (element.key ?? key)) element.innerHTML = variants[key];
    element.key = key;
  }
  for (const row of queryAll("tr[data-fold]")) row.classList.toggle("selected-fold", row.dataset.fold === controls.foldIndex);
}

/** Lay out each row of a table that is wider than its panel as a block, with every cell under its heading. */
function stackWideTables() {
  const tables = queryAll("details[open] table");
  for (const table of tables) table.classList.remove("stacked");
  const wideTables = tables.filter((table) => table.offsetWidth > table.parentElement.clientWidth + 1);
  for (const table of wideTables) {
    for (const cell of queryAll("td", table)) cell.dataset.heading = table.rows[0].cells[cell.cellIndex].textContent;
    table.classList.add("stacked");
  }
}

/** Let long words break in print, where a table can neither scroll nor be measured beforehand. */
function markBreakableCells() {
  for (const cell of queryAll("th, td")) cell.classList.toggle("breakable", LONG_WORD_PATTERN.test(cell.textContent));
}

/** Draw the charts of the open sections whose content or width has changed. */
function updateCharts(charts, controls, isPrinting) {
  const selections = queryAll("[data-chart]").map((container) => {
    const variants = charts[container.dataset.chart];
    const chart = variants[findVariantKey(variants, controls)];
    container.hidden = !chart;
    return { container, chart };
  });
  return selections.filter(({ container, chart }) => chart && container.closest("details").open).map(({ container, chart }) => {
    const printWidth = container.matches(".wide, :only-child") ? PRINT_WIDTH_PX.wide : PRINT_WIDTH_PX.half;
    const width = isPrinting ? printWidth : container.querySelector(".plot").clientWidth;
    const hasFolds = chart.figure.data.some((trace) => trace.meta);
    const renderKey = `${width} ${hasFolds && [controls.foldIndex, controls.showTraining]}`;
    if (container.chart === chart && container.renderKey === renderKey) return null;
    Object.assign(container, { chart, renderKey });
    return drawChart(container, chart, controls, width);
  });
}

function markCurrentSection() {
  const links = queryAll("nav a");
  const hasStarted = (link) => document.querySelector(link.hash).getBoundingClientRect().top < CURRENT_SECTION_OFFSET_PX;
  const currentLink = links.findLast(hasStarted) ?? links[0];
  for (const link of links) link.ariaCurrent = link === currentLink ? "location" : null;
}

function initContents(requestRender) {
  const sections = queryAll("section > details");
  const expandButton = document.getElementById("expand-all");
  const areAllOpen = () => sections.every(({ open }) => open);
  function openSection(hash) {
    const details = document.getElementById(hash.slice(1))?.querySelector("details");
    if (details) details.open = true;
    requestRender(); // The section gets its full height before the browser scrolls to it.
  }
  for (const link of queryAll("nav a")) link.addEventListener("click", () => openSection(link.hash));
  expandButton.addEventListener("click", () => {
    const open = !areAllOpen();
    for (const details of sections) details.open = open;
    requestRender();
  });
  function updateExpandButton() {
    expandButton.textContent = areAllOpen() ? "Collapse all" : "Expand all";
  }
  document.addEventListener("toggle", () => {
    updateExpandButton();
    requestRender();
  }, true);
  document.addEventListener("scroll", markCurrentSection, { passive: true });
  window.addEventListener("hashchange", () => openSection(location.hash));
  openSection(location.hash);
  updateExpandButton();
  markCurrentSection();
}

function initPage({ charts, fragments, sliders, formulaPatterns }) {
  let pendingRenderCount = 0;
  let sectionsOpenedForPrint = null;

  async function requestRender() {
    document.body.ariaBusy = "true";
    pendingRenderCount += 1;
    try {
      const controls = readControls();
      updateFragments(fragments, controls);
      addDownloadButtons(formulaPatterns);
      const drawings = updateCharts(charts, controls, sectionsOpenedForPrint !== null);
      stackWideTables();
      await Promise.all(drawings);
    } finally {
      pendingRenderCount -= 1;
      document.body.ariaBusy = String(pendingRenderCount > 0);
    }
  }
  function setPrinting(isPrinting) {
    const sections = sectionsOpenedForPrint ?? (isPrinting ? queryAll("details:not([open])") : []);
    for (const details of sections) details.open = isPrinting;
    sectionsOpenedForPrint = isPrinting ? sections : null;
    markBreakableCells();
    requestRender();
  }

  queryAll(".plot").forEach(enableKeyboardNavigation);
  for (const command of queryAll("pre")) command.addEventListener("focus", () => getSelection().selectAllChildren(command));
  // This listener captures, so that a class's fragments are in place when the slider's listener runs.
  document.addEventListener("change", requestRender, true);
  document.addEventListener("click", ({ target }) => {
    const control = target.dataset?.control && document.getElementById(target.dataset.control);
    if (!control) return;
    control.value = target.value;
    control.dispatchEvent(new Event("change", { bubbles: true }));
  });
  document.getElementById("print").addEventListener("click", () => print());
  window.addEventListener("resize", requestRender);
  window.addEventListener("beforeprint", () => setPrinting(true));
  window.addEventListener("afterprint", () => setPrinting(false));
  // For emulated print media. Chromium also reports changes to screen while it prints, so only afterprint ends printing.
  matchMedia("print").addEventListener("change", ({ matches }) => matches && setPrinting(true));
  if (charts.threshold_confusion) initSliders(sliders, charts.threshold_confusion, requestRender);
  initContents(requestRender);
}

/** Delay the load event, at which a headless browser prints, until `promise` settles. A frame with an open document does so. */
function delayLoadEvent(promise) {
  const frame = document.body.appendChild(createElement("iframe", { hidden: true }));
  frame.contentDocument?.open(); // It is null in a sandboxed page.
  promise.finally(() => {
    frame.contentDocument?.close();
    frame.remove();
  });
}

delayLoadEvent(readReportData().then(initPage));
