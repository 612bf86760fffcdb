// Renders HTML that Python has built and escaped, and sends its click, slider and pointer events.
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
// Each group is one tab stop. The arrow keys move the focus inside it.
const FOCUS_GROUP_SELECTOR = ".knn-grid, .knn-cards, .knn-matrix, .knn-strip";
const ACKNOWLEDGEMENT_TIMEOUT_MS = 1000;

// Update `oldNode` in place to match `newNode`, so that the focus and any active drag are preserved.
function patchNode(oldNode, newNode) {
  if (oldNode.nodeName !== newNode.nodeName) return oldNode.replaceWith(newNode);
  if (oldNode.nodeType !== Node.ELEMENT_NODE) return void (oldNode.nodeValue = newNode.nodeValue);
  for (const { name } of [...oldNode.attributes]) if (!newNode.hasAttribute(name)) oldNode.removeAttribute(name);
  for (const { name, value } of newNode.attributes) {
    if (oldNode.getAttribute(name) !== value) oldNode.setAttribute(name, value);
  }
  const [oldChildren, newChildren] = [[...oldNode.childNodes], [...newNode.childNodes]];
  newChildren.forEach((child, index) =>
    oldChildren[index] ? patchNode(oldChildren[index], child) : oldNode.append(child),
  );
  oldChildren.slice(newChildren.length).forEach((child) => child.remove());
}

// Send `message` to Python. If `isThrottled` and another message is in flight, queue only the latest.
function sendMessage(root, message, isThrottled) {
  if (isThrottled && root.inFlight && performance.now() - root.inFlight.sendTime < ACKNOWLEDGEMENT_TIMEOUT_MS) {
    return void (root.queuedMessage = message);
  }
  root.queuedMessage = undefined;
  root.inFlight = { id: Math.random(), sendTime: performance.now() };
  root.setTriggerValue("message", { ...message, id: root.inFlight.id });
}

// Return the nearest of `items` from `currentItem` in the direction [dx, dy], in the same row or column.
// Outside the confusion matrix, a horizontal move wraps to the adjacent row.
function findAdjacentItem(currentItem, [dx, dy], items) {
  const getTopCentre = (item) => {
    const bounds = item.getBoundingClientRect();
    return [bounds.left + bounds.width / 2, bounds.top];
  };
  const [x, y] = getTopCentre(currentItem);
  const alignedItems = items
    .map((item) => ({ item, offsetX: getTopCentre(item)[0] - x, offsetY: getTopCentre(item)[1] - y }))
    .filter(({ offsetX, offsetY }) => offsetX * dx + offsetY * dy > 1 && Math.abs(dx ? offsetY : offsetX) < 8)
    .sort((a, b) => Math.hypot(a.offsetX, a.offsetY) - Math.hypot(b.offsetX, b.offsetY));
  const canWrap = dx && !currentItem.closest(".knn-matrix");
  return alignedItems[0]?.item ?? (canWrap ? items[items.indexOf(currentItem) + dx] : undefined);
}

// Make the focused item of each focus group, or else its first item, the group's only tab stop.
function setTabStops(root) {
  for (const group of root.querySelectorAll(FOCUS_GROUP_SELECTOR)) {
    const items = [...group.querySelectorAll("[data-action]")];
    const tabStop = items.includes(document.activeElement) ? document.activeElement : items[0];
    for (const item of items) item.tabIndex = item === tabStop ? 0 : -1;
  }
}

// Move the cursor of `surface` to (x, y), each from 0 to 100, and send the position. Python updates the
// other content. `pressSource` is "pointer" or "keyboard" for a press, and undefined for a move.
function moveCursor(root, surface, x, y, pressSource) {
  [x, y] = [x, y].map((value) => Math.round(Math.min(Math.max(value, 0), 100)));
  if (!pressSource && root.cursorPosition?.x === x && root.cursorPosition?.y === y) return;
  if (pressSource) root.lastPress = { id: Math.random(), x, y, source: pressSource };
  root.cursorPosition = { x, y };
  renderCursor(root, surface);
  sendMessage(root, { x, y, press: root.lastPress }, !pressSource);
}

function renderCursor(root, surface) {
  const { x, y } = root.cursorPosition;
  surface?.querySelector(".knn-cursor")?.setAttribute("style", `left:${x}%;top:${y}%`);
}

function addEventHandlers(root) {
  const getSurfacePosition = (surface, event) => {
    const { left, top, width, height } = surface.getBoundingClientRect();
    return [(100 * (event.clientX - left)) / width, (100 * (event.clientY - top)) / height];
  };
  root.onclick = (event) => {
    const target = event.target.closest("[data-action]:not(input)");
    if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    // By the second click of a double click, another item may have moved under the pointer.
    if (event.detail > 1 && "singleClick" in target.dataset) return;
    sendMessage(root, { action: target.dataset.action });
  };
  root.oninput = ({ target }) => sendMessage(root, { action: `${target.dataset.action} ${target.value}` }, true);
  root.onpointerdown = (event) => {
    const surface = event.target.closest("[data-surface]");
    if (!surface || event.button) return;
    surface.setPointerCapture(event.pointerId);
    moveCursor(root, surface, ...getSurfacePosition(surface, event), "pointer");
  };
  root.onpointermove = (event) => {
    const surface = event.target.closest("[data-surface]");
    if (surface?.hasPointerCapture(event.pointerId) || surface?.dataset.surface === "hover") {
      moveCursor(root, surface, ...getSurfacePosition(surface, event));
    }
  };
  root.onkeydown = (event) => {
    const [target, direction] = [event.target, ARROW_DIRECTIONS[event.key]];
    if (target.dataset.surface && (direction || event.key === "Enter" || event.key === " ")) {
      event.preventDefault();
      const { x, y } = root.inFlight && root.cursorPosition ? root.cursorPosition : target.dataset;
      const [dx, dy] = (direction ?? [0, 0]).map((sign) => sign * target.dataset.step);
      if (root.lastPress?.source === "pointer") root.lastPress = undefined;
      moveCursor(root, target, +x + dx, +y + dy, direction ? undefined : "keyboard");
    } else if (direction && target.dataset.action && target.closest(FOCUS_GROUP_SELECTOR)) {
      event.preventDefault();
      const items = [...target.closest(FOCUS_GROUP_SELECTOR).querySelectorAll("[data-action]")];
      findAdjacentItem(target, direction, items)?.focus();
      setTabStops(root);
    }
  };
}

export default function ({ data: { json }, parentElement, setTriggerValue }) {
  const data = JSON.parse(json);
  let root = parentElement.querySelector(".knn-root");
  if (!root) {
    root = parentElement.appendChild(Object.assign(document.createElement("div"), { className: "knn-root" }));
    root.append(document.createElement("div"));
    root.scrollTrigger = data.scrollTrigger;
    addEventHandlers(root);
  }
  root.setTriggerValue = setTriggerValue;
  if (root.renderedHtml !== data.html) {
    const template = Object.assign(document.createElement("template"), { innerHTML: (root.renderedHtml = data.html) });
    patchNode(root.firstChild, template.content.firstChild);
    setTabStops(root);
  }
  if (root.inFlight?.id === data.acknowledgedId) {
    root.inFlight = undefined;
    if (root.queuedMessage) sendMessage(root, root.queuedMessage);
  }
  if (root.inFlight && root.cursorPosition) renderCursor(root, root.querySelector("[data-surface]"));
  if (!root.inFlight) {
    root.cursorPosition = undefined;
    for (const slider of root.querySelectorAll("input")) slider.value = slider.getAttribute("value");
  }
  if (root.scrollTrigger !== data.scrollTrigger) {
    root.scrollTrigger = data.scrollTrigger;
    const top = root.getBoundingClientRect().top;
    if (top < 60 || top > innerHeight - 160) root.scrollIntoView({ block: "start" });
  }
}
