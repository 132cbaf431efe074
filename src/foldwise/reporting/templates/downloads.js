// Downloads: each table as CSV, and each chart as CSV, SVG and PNG.

const OBJECT_URL_LIFETIME_MS = 60_000;
const CSS_PIXELS_PER_INCH = 96;
const IMAGE_WIDTH_PX = 7 * CSS_PIXELS_PER_INCH; // The text width of a two-column journal page.
const IMAGE_FONT = { family: "Arial, Helvetica, Liberation Sans, sans-serif", size: 12 };
const IMAGE_TITLE_LINE_PATTERN = /\S.{0,84}(?= |$)|\S+/g;
const IMAGE_TITLE_LINE_HEIGHT_PX = 19;
const PNG_DPI = 300;
const PNG_HEADER_LENGTH = 33; // The signature and the IHDR chunk.
// The pHYs chunk for PNG_DPI, which is 11,811 pixels per meter: its length, type, data and CRC.
const PNG_RESOLUTION_CHUNK = "\0\0\0\x09pHYs\0\0\x2e\x23\0\0\x2e\x23\x01\x78\xa5\x3f\x76";

const toBytes = (binaryString) => Uint8Array.from(binaryString, (char) => char.charCodeAt(0));

function getTableRows(table) {
  const getCellText = ({ textContent }, columnIndex) => (columnIndex ? stripThousandsSeparators(textContent) : textContent).trim();
  return [...table.rows].map((row) => [...row.cells].map(getCellText));
}

function createCsv(rows, formulaPatterns) {
  const unsafePattern = new RegExp(formulaPatterns.unsafe);
  const safePattern = new RegExp(formulaPatterns.safe);
  function formatCell(value) {
    let text = String(value ?? "");
    if (unsafePattern.test(text) && !safePattern.test(text)) text = `'${text}`; // A spreadsheet must not run it as a formula.
    return /[",;\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  }
  const lines = rows.map((row) => `${row.map(formatCell).join(",")}\r\n`);
  // Without the byte order mark, Excel assumes another encoding.
  return new Blob(["\ufeff", ...lines], { type: "text/csv" });
}

/** Render a chart as it is shown, but on white, at a fixed size, and with its title and a complete legend. */
function renderImage(container, options) {
  const { data, layout } = prepareFigure(container.chart, readControls(), IMAGE_WIDTH_PX, true);
  for (const [index, { visible }] of container.querySelector(".plot").data.entries()) data[index].visible = visible;
  const titleLines = container.chart.standalone_title.match(IMAGE_TITLE_LINE_PATTERN);
  const titleHeight = IMAGE_TITLE_LINE_HEIGHT_PX * titleLines.length + 16;
  Object.assign(layout.font, IMAGE_FONT);
  layout.title = { text: titleLines.join("<br>"), font: { size: 14 }, x: 0.015, y: 1 - 22 / (layout.height + titleHeight + 60), yanchor: "bottom" };
  layout.height += titleHeight + 60;
  layout.margin.t += titleHeight;
  // The legend goes below the plot, so that its height cannot displace the title.
  Object.assign(layout.legend, { yref: "container", y: 0.01 });
  return Plotly.toImage({ data, layout }, { width: layout.width, height: layout.height, imageDataOnly: true, ...options });
}

async function createSvg(container) {
  return new Blob([await renderImage(container, { format: "svg" })], { type: "image/svg+xml" });
}

async function createPng(container) {
  const image = atob(await renderImage(container, { format: "png", scale: PNG_DPI / CSS_PIXELS_PER_INCH }));
  const parts = [image.slice(0, PNG_HEADER_LENGTH), PNG_RESOLUTION_CHUNK, image.slice(PNG_HEADER_LENGTH)];
  return new Blob(parts.map(toBytes), { type: "image/png" });
}

function saveFile(file, title, extension) {
  const stem = title.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "") || "values";
  const link = createElement("a", { href: URL.createObjectURL(file), download: `${stem}.${extension}` });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), OBJECT_URL_LIFETIME_MS);
}

/** Append a button for each format to a panel or a figure. The files are named after its heading. */
function addDownloadBar(container, createFileByFormat) {
  const bar = createElement("div", { className: "downloads", role: "group" });
  const heading = container.querySelector("h3");
  bar.ariaLabelledByElements = [heading];
  for (const [format, createFile] of Object.entries(createFileByFormat)) {
    const textContent = format.toUpperCase();
    const button = createElement("button", { type: "button", className: `${format}-button`, textContent, ariaLabel: `Download ${textContent}` });
    button.addEventListener("click", async () => saveFile(await createFile(), heading.textContent, format));
    bar.append(button);
  }
  container.append(bar);
}

/** Add download buttons to each table and chart that has none yet. */
function addDownloadButtons(formulaPatterns) {
  for (const panel of queryAll(".panel:has(table):not(:has(.downloads))")) {
    addDownloadBar(panel, { csv: () => createCsv(getTableRows(panel.querySelector("table")), formulaPatterns) });
  }
  for (const container of queryAll("[data-chart]:not(:has(.downloads))")) {
    addDownloadBar(container, {
      svg: () => createSvg(container),
      png: () => createPng(container),
      csv: () => createCsv(getChartRows(container.chart.figure), formulaPatterns),
    });
  }
}
