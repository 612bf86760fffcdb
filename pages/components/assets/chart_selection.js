// Sends the `ids` of the points of a Plotly chart that are clicked, tapped or box-selected.
// Plotly's own click event requires a preceding hover, which touch input does not produce.
const HIT_RADIUS_PX = 40;
const DRAG_THRESHOLD_PX = 8; // A pointer that moves this far is dragging, not clicking.

// Return the id of the point of `plot` nearest to `event`, or undefined if none is within HIT_RADIUS_PX.
function findNearestPointId(plot, event) {
  const bounds = plot.querySelector(".nsewdrag").getBoundingClientRect();
  const [x, y] = [event.clientX - bounds.left, event.clientY - bounds.top];
  if (x < 0 || y < 0 || x > bounds.width || y > bounds.height) return undefined;
  const { xaxis, yaxis } = plot._fullLayout;
  let nearestPoint = { distance: HIT_RADIUS_PX };
  for (const trace of plot._fullData.filter((candidate) => candidate.ids && candidate.visible === true)) {
    trace.ids.forEach((id, index) => {
      const distance = Math.hypot(xaxis.d2p(trace.x[index]) - x, yaxis.d2p(trace.y[index]) - y);
      if (distance < nearestPoint.distance - 0.01) nearestPoint = { distance, id };
    });
  }
  return nearestPoint.id;
}

export default function ({ data: { json }, setTriggerValue }) {
  const abortController = new AbortController();
  const listenerOptions = { capture: true, signal: abortController.signal };
  const sendIds = (ids) => setTriggerValue("message", ids);
  const handlePointerDown = (event) => {
    const plot = event.target.closest?.(`.${JSON.parse(json)} .js-plotly-plot`);
    if (!plot || event.target.closest(".modebar, .legend")) return;
    const handlePointerUp = (upEvent) => {
      const movement = Math.hypot(upEvent.clientX - event.clientX, upEvent.clientY - event.clientY);
      const id = movement < DRAG_THRESHOLD_PX && findNearestPointId(plot, event);
      if (id) sendIds([id]);
    };
    document.addEventListener("pointerup", handlePointerUp, { capture: true, once: true });
    if (plot.knnSelectionHandler) plot.removeListener("plotly_selected", plot.knnSelectionHandler);
    plot.knnSelectionHandler = (selection) =>
      selection?.points.length && sendIds(selection.points.map((point) => point.id).filter(Boolean));
    plot.on("plotly_selected", plot.knnSelectionHandler);
  };
  (window.knnChartControllers ??= {})[json]?.abort();
  window.knnChartControllers[json] = abortController;
  document.addEventListener("pointerdown", handlePointerDown, listenerOptions);
}
