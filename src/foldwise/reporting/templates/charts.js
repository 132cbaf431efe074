// Adapts a chart to the controls and to the available width, and draws it.

const PLOTLY_CONFIG = { displayModeBar: false, showTips: false };
const LEGEND_ENTRY_WIDTH_PX = 105;
const LEGEND_LINE_HEIGHT_PX = 19;
const NARROW_CHART_WIDTH_PX = 420;
const MIN_PANEL_WIDTH_PX = 190;
const PANEL_HEIGHT_PX = 135;
const PANEL_GAP_PX = 70; // Below each row of panels, for its tick labels and axis titles.
const FADED_OPACITY = 0.15;

/** Number the rows of a confusion matrix, whose labels would fill a phone's width. Return the key to the numbers. */
function replaceRowLabelsWithNumbers(layout) {
  layout.yaxis.ticktext = layout.xaxis.ticktext;
  layout.xaxis.tickfont.size = 8;
  layout.xaxis.tickangle = 0;
  return `${layout.meta.y.map((label, index) => `${index + 1}: ${label}`).join(", ")}.`;
}

/** Fade the lines and the points of every fold but one. */
function highlightFold(trace, foldIndex) {
  const { fold } = trace.meta;
  if (Array.isArray(fold)) {
    trace.selectedpoints = [...fold.keys()].filter((pointIndex) => fold[pointIndex] === foldIndex);
    trace.selected = { marker: { opacity: 1 } };
    trace.unselected = { marker: { opacity: FADED_OPACITY } };
  } else if (fold === foldIndex) {
    trace.opacity = 1;
    trace.line.width *= 2.3;
  } else {
    trace.opacity = FADED_OPACITY;
  }
}

/** Arrange a grid of panels in as many columns as fit, with the y axis labeled in the first column. */
function fitPanels(layout) {
  const panelCount = Object.keys(layout).filter((name) => name.startsWith("xaxis")).length;
  const rows = Math.ceil(panelCount / Math.min(layout.grid.columns, Math.max(1, Math.floor(layout.width / MIN_PANEL_WIDTH_PX))));
  const columns = Math.ceil(panelCount / rows);
  Object.assign(layout.grid, { rows, columns, ygap: PANEL_GAP_PX / (PANEL_HEIGHT_PX + PANEL_GAP_PX) });
  layout.height = rows * (PANEL_HEIGHT_PX + PANEL_GAP_PX) + 2 * LEGEND_LINE_HEIGHT_PX;
  layout.legend.y = 1 + 10 / layout.height;
  for (let index = 1; index < panelCount; index += 1) {
    const showticklabels = index % columns === 0;
    Object.assign(layout[`yaxis${index + 1}`], { showticklabels }, showticklabels && { title: layout.yaxis.title });
  }
}

/** Return the height that a legend needs beyond the two lines that every chart allows for. */
function getExtraLegendHeight(traces, chartWidth) {
  const entryCount = traces.filter((trace) => trace.showlegend !== false).length;
  const entriesPerLine = Math.max(1, Math.floor((chartWidth - 70) / LEGEND_ENTRY_WIDTH_PX));
  return LEGEND_LINE_HEIGHT_PX * Math.max(0, Math.ceil(entryCount / entriesPerLine) - 2);
}

/** Return a chart's figure and caption for a state of the controls and a width. */
function prepareFigure(chart, { foldIndex, showTraining }, width, hasFoldLegend) {
  const { data: allTraces, layout } = structuredClone(chart.figure);
  const data = allTraces.filter((trace) => showTraining || trace.meta?.role !== "training");
  // A trace without points is the legend entry of a group.
  for (const trace of data.filter((trace) => trace.meta?.fold !== undefined && trace.x?.[0] !== null)) {
    if (foldIndex) highlightFold(trace, Number(foldIndex));
    if (!hasFoldLegend && !Array.isArray(trace.meta.fold)) trace.showlegend = false;
  }
  layout.width = width;
  layout.height += getExtraLegendHeight(data, width);
  if (layout.grid) fitPanels(layout);
  let { caption } = chart;
  if (width < NARROW_CHART_WIDTH_PX) {
    layout.font.size = 10.5;
    if (data[0].meta?.role === "confusion" && data[0].z.length > 6) caption += ` ${replaceRowLabelsWithNumbers(layout)}`;
  }
  return { data, layout, caption };
}

/** Draw a chart. This finishes before it returns, as a browser does not wait for a promise before it prints. */
function drawChart(container, chart, controls, width) {
  const plot = container.querySelector(".plot");
  // A fold has the same style in every chart, so only some charts need it in their legend.
  const { data, layout, caption } = prepareFigure(chart, controls, width, container.matches(".fold-legend"));
  container.querySelector("h3").textContent = chart.title;
  container.querySelector("figcaption p").textContent = caption;
  plot.ariaLabel = chart.title;
  const drawing = Plotly.react(plot, data, layout, PLOTLY_CONFIG);
  // These let the print style sheet scale the chart.
  plot.style.setProperty("--aspect-ratio", `${layout.width} / ${layout.height}`);
  for (const svg of plot.querySelectorAll(".main-svg")) svg.setAttribute("viewBox", `0 0 ${layout.width} ${layout.height}`);
  return drawing;
}
