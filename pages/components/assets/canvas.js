// A drawing canvas for mouse, pen and touch. It sends all strokes to Python after each stroke ends.
const PIXEL_RATIO = 2;
const PEN_WIDTH = 11;

// Draw the strokes and the digit boxes, and update the placeholder text and the buttons.
function renderCanvas(container) {
  const context = container.querySelector("canvas").getContext("2d");
  context.setTransform(PIXEL_RATIO, 0, 0, PIXEL_RATIO, 0, 0);
  context.clearRect(0, 0, ...container.data.size);
  Object.assign(context, { lineWidth: PEN_WIDTH, lineCap: "round", lineJoin: "round", strokeStyle: "#f4f5fa" });
  for (const stroke of container.strokes) {
    context.beginPath();
    context.moveTo(stroke[0][0] - 0.01, stroke[0][1]); // The offset makes a single-point stroke visible.
    for (const [x, y] of stroke) context.lineTo(x, y);
    context.stroke();
  }
  // The boxes refer to the strokes that Python last received, so hide them if the strokes have changed.
  const areBoxesCurrent =
    container.activePointerId === undefined &&
    (!container.messageId || container.messageId === container.data.acknowledgedId);
  for (const { box, label, colour } of areBoxesCurrent ? container.data.boxes : []) {
    const [left, top] = [box[0] - PEN_WIDTH, box[1] - PEN_WIDTH];
    Object.assign(context, { lineWidth: 1.5, strokeStyle: colour, fillStyle: colour, font: "bold 20px sans-serif" });
    context.strokeRect(left, top, box[2] + PEN_WIDTH - left, box[3] + PEN_WIDTH - top);
    context.fillText(label, Math.max(left, 0) + 2, Math.max(top - 6, 18));
  }
  container.classList.toggle("knn-empty", !container.strokes.length);
  for (const button of container.querySelectorAll("button")) button.disabled = !container.strokes.length;
}

// Set the page's minimum height. If a prediction shortened a scrolled page, the canvas would move.
function lockPageHeight(container) {
  const pageElement = container.closest("[data-testid=stMainBlockContainer]");
  document.documentElement.style.setProperty("--knn-min-page-height", `${pageElement.offsetHeight}px`);
}

function sendStrokes(container) {
  lockPageHeight(container);
  container.messageId = Math.random();
  container.setTriggerValue("message", { strokes: container.strokes, id: container.messageId });
  renderCanvas(container);
}

// Append the canvas and its buttons to `parent`, and return their container. `size` is [width, height].
function createCanvas(parent, size) {
  parent.insertAdjacentHTML(
    "beforeend",
    `<div class="knn-canvas-container">
      <canvas width="${size[0] * PIXEL_RATIO}" height="${size[1] * PIXEL_RATIO}" role="img"
        aria-label="Drawing area. To use a picture instead, choose Upload."></canvas>
      <span aria-hidden="true">Draw a digit, or several</span>
      <div><button>Undo</button><button>Clear</button></div>
    </div>`,
  );
  const container = parent.querySelector(".knn-canvas-container");
  const canvas = container.querySelector("canvas");
  const [undoButton, clearButton] = container.querySelectorAll("button");
  const getCanvasPoint = (event) => {
    const { left, top, width, height } = canvas.getBoundingClientRect();
    const fractions = [(event.clientX - left) / width, (event.clientY - top) / height];
    return fractions.map((fraction, axis) => Math.round(Math.min(Math.max(fraction, 0), 1) * size[axis]));
  };
  canvas.onpointerdown = (event) => {
    if (container.activePointerId !== undefined || event.button) return; // Ignore a second finger or a palm.
    canvas.setPointerCapture((container.activePointerId = event.pointerId));
    container.strokes.push([getCanvasPoint(event)]);
    renderCanvas(container);
  };
  canvas.onpointermove = (event) => {
    if (event.pointerId !== container.activePointerId) return;
    const coalescedEvents = event.getCoalescedEvents?.() ?? [];
    container.strokes.at(-1).push(...(coalescedEvents.length ? coalescedEvents : [event]).map(getCanvasPoint));
    renderCanvas(container);
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => {
    if (event.pointerId !== container.activePointerId) return;
    container.activePointerId = undefined;
    sendStrokes(container);
  };
  const truncateStrokes = (endIndex) => {
    container.strokes = container.strokes.slice(0, endIndex);
    container.activePointerId = undefined;
    sendStrokes(container);
  };
  undoButton.onclick = () => truncateStrokes(-1);
  clearButton.onclick = () => truncateStrokes(0);
  return container;
}

export default function ({ data: { json }, parentElement, setTriggerValue }) {
  const data = JSON.parse(json);
  const container = parentElement.querySelector(".knn-canvas-container") ?? createCanvas(parentElement, data.size);
  // Strokes that were drawn while disconnected have not reached the new session.
  const hasUnsentStrokes =
    container.messageId &&
    container.messageId !== container.data.acknowledgedId &&
    container.data.sessionId !== data.sessionId;
  const isNewDrawing =
    container.data?.linkLoadCount !== data.linkLoadCount || container.data.sessionId !== data.sessionId;
  if (!hasUnsentStrokes && isNewDrawing) {
    const strokes = structuredClone(data.strokes);
    Object.assign(container, { strokes, messageId: undefined, activePointerId: undefined });
  }
  Object.assign(container, { data, setTriggerValue });
  if (hasUnsentStrokes) sendStrokes(container);
  renderCanvas(container);
}
