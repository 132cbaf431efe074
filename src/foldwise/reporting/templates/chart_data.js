// Access to the values behind each chart: as rows, and point by point from the keyboard.

const HTML_ENTITIES = { "&lt;": "<", "&gt;": ">", "&amp;": "&", "&#36;": "$", "&#37;": "%" };
// For each key, the change of the series index and of the point index.
const CHART_KEY_STEPS = {
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  PageUp: [0, 10],
  PageDown: [0, -10],
  Home: [0, -Infinity],
  End: [0, Infinity],
  Enter: [0, 0],
};

const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
const clampIndex = (index, length) => Math.max(0, Math.min(length - 1, index));
const unescapeLabel = (markup) => String(markup ?? "").replace(/&(lt|gt|amp|#36|#37);/g, (entity) => HTML_ENTITIES[entity]);
const stripThousandsSeparators = (text) => (/^-?\d{1,3}(,\d{3})+(\.\d+)?%?$/.test(text) ? text.replaceAll(",", "") : text);

/** Return one point as an object whose keys are the axis titles. A position on a category axis becomes its label. */
function makePoint(layout, trace, x, y) {
  function getColumnName(axisId) {
    const title = unescapeLabel(layout[axisId.replace(/^[xy]/, "$&axis")].title.text);
    return title || (layout.meta?.[axisId] ? "Item" : "Value");
  }
  function getValue(axisId, position) {
    const labels = layout.meta?.[axisId];
    // A line that spans a category axis ends at a position without a label.
    return labels ? (labels[position] ?? "all") : position;
  }
  const xAxisId = trace.xaxis ?? "x";
  const isOverlay = trace.yaxis && !trace.xaxis; // Panels share the first y axis's scale, and an overlay does not.
  const yColumnName = isOverlay ? unescapeLabel(trace.name) : getColumnName("y");
  return { [getColumnName(xAxisId)]: getValue(xAxisId, x), [yColumnName]: getValue("y", y) };
}

function getHeatMapPoints(layout, trace) {
  return trace.z.flatMap((row, y) => row.map((z, x) => {
    const point = makePoint(layout, trace, x, y);
    if (trace.meta?.role === "confusion") point.Rows = stripThousandsSeparators(trace.text[y][x] || "0");
    point[unescapeLabel(trace.name)] = z;
    return point;
  }));
}

function getErrorBounds(errorBars, center, index) {
  function getBound(length, sign) {
    return length == null || center === null ? null : Number((center + sign * length).toPrecision(10));
  }
  return { Low: getBound(errorBars.arrayminus[index], -1), High: getBound(errorBars.array[index], 1) };
}

function getTracePoints(layout, trace) {
  return (trace.x ?? trace.y).flatMap((_, index) => {
    const x = trace.x ? trace.x[index] : index;
    const y = trace.y ? trace.y[index] : index;
    if (x === null && y === null) return [];
    return {
      ...(trace.meta?.role === "rows" && { Row: trace.text[index] }),
      ...makePoint(layout, trace, x, y),
      ...(trace.error_x && getErrorBounds(trace.error_x, x, index)),
      ...(trace.error_y && getErrorBounds(trace.error_y, y, index)),
    };
  });
}

/** Return the name, the index and the points of each trace that draws something. */
function getSeries({ data, layout }) {
  const series = data.map((trace, traceIndex) => ({
    name: unescapeLabel(trace.name),
    traceIndex,
    points: trace.z ? getHeatMapPoints(layout, trace) : getTracePoints(layout, trace),
  }));
  return series.filter(({ points }) => points.length);
}

function getChartRows(figure) {
  const series = getSeries(figure);
  const records = series.flatMap(({ name, points }) => points.map((point) => (series.length > 1 ? { Series: name, ...point } : point)));
  const header = [...new Set(records.flatMap(Object.keys))];
  return [header, ...records.map((record) => header.map((name) => record[name]))];
}

/** Let the arrow keys reach every value that hovering shows, and Enter toggle a line as a click on the legend does. */
function enableKeyboardNavigation(plot) {
  const readout = createElement("output", { className: "readout" });
  let seriesIndex = -1;
  let pointIndex = -1;
  plot.after(readout);
  plot.addEventListener("focus", () => {
    if (plot.matches(":focus-visible")) readout.value = "Left and right: points. Up and down: lines. Enter: hide or show.";
  });
  plot.addEventListener("blur", () => {
    readout.value = "";
    Plotly.Fx.unhover(plot);
  });
  plot.addEventListener("keydown", async (event) => {
    if (!(event.key in CHART_KEY_STEPS) || event.altKey) return;
    const series = getSeries(plot);
    if (!series.length) return;
    event.preventDefault();
    const [seriesStep, pointStep] = CHART_KEY_STEPS[event.key];
    seriesIndex = (seriesIndex + seriesStep + 2 * series.length) % series.length;
    const { name, traceIndex, points } = series[seriesIndex];
    pointIndex = clampIndex(pointIndex + pointStep, points.length);
    const trace = plot.data[traceIndex];
    if (event.key === "Enter" && !trace.z) {
      await Plotly.restyle(plot, { visible: trace.visible === "legendonly" ? true : "legendonly" }, [traceIndex]);
    }
    const isHidden = trace.visible === "legendonly";
    const values = Object.entries(points[pointIndex]).map(([column, value]) => `${column}: ${value ?? "none"}`);
    readout.value = [isHidden ? `${name} (hidden)` : name, ...values].filter(Boolean).join(". ");
    if (!trace.z && !isHidden) Plotly.Fx.hover(plot, [{ curveNumber: traceIndex, pointNumber: pointIndex }]);
  });
}
