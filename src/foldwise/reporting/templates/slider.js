// The threshold slider. Its positions are computed when the report is written, since the report holds no rows.

const SLIDER_KEY_STEPS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -10, PageUp: 10, Home: -Infinity, End: Infinity };

/** Return a copy of the confusion chart that shows the decisions at `position`. */
function showPositionInChart(chart, { confusion_matrix: matrix, label, rule }) {
  const formatWeight = (weight) => weight.toLocaleString("en", weight >= 10 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 2 });
  const figure = structuredClone(chart.figure);
  const [trace] = figure.data;
  trace.z = matrix.map((row) => row.map((weight) => weight / (row[0] + row[1] || 1)));
  trace.text = matrix.map((row) => row.map(formatWeight));
  return { ...chart, figure, caption: `${rule}. ${chart.caption}`, standalone_title: `Confusion matrix. Threshold: ${label}` };
}

/** Handle the slider of the selected class. Moving it replaces that class's chart in `chartVariants`. */
function initSliders(sliders, chartVariants, requestRender) {
  const templateCharts = { ...chartVariants };
  const getSlider = () => sliders[readControls().classIndex];

  function findNearestIndex(threshold) {
    const distances = getSlider().positions.map((position) => Math.abs(position.threshold - threshold));
    return distances.indexOf(Math.min(...distances));
  }
  function showPosition(position) {
    const { classIndex } = readControls();
    const input = document.getElementById("threshold");
    input.value = position.threshold;
    input.ariaValueText = position.label;
    document.getElementById("threshold-label").textContent = position.label;
    for (const [rowIndex, row] of queryAll("#slider tbody tr").entries()) {
      for (const [columnIndex, text] of position.table_rows[rowIndex].entries()) row.cells[columnIndex].textContent = text;
    }
    chartVariants[classIndex] = showPositionInChart(templateCharts[classIndex], position);
    requestRender();
  }
  const resetPosition = () => showPosition(getSlider().initial_position);

  document.addEventListener("input", ({ target }) => {
    if (target.id === "threshold") showPosition(getSlider().positions[findNearestIndex(target.valueAsNumber)]);
  }, true);
  // The positions are unevenly spaced, so the browser's fixed steps cannot be used.
  document.addEventListener("keydown", (event) => {
    if (event.target.id !== "threshold" || !(event.key in SLIDER_KEY_STEPS) || event.altKey) return;
    event.preventDefault();
    const { positions } = getSlider();
    showPosition(positions[clampIndex(findNearestIndex(event.target.valueAsNumber) + SLIDER_KEY_STEPS[event.key], positions.length)]);
  });
  document.addEventListener("click", ({ target }) => {
    if (target.id === "threshold-reset") resetPosition();
  });
  document.getElementById("positive-class").addEventListener("change", resetPosition);
  resetPosition();
}
