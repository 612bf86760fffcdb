// Synchronises the URL, with one history entry for each page, and sends the stored values to a new session.

// Return the value of `name` in `storageName`, or null. Storage access can be denied, as in some iframes;
// nothing then persists.
const readStorage = (storageName, name) => {
  try {
    return window[storageName].getItem(`knn-${name}`);
  } catch {
    return null;
  }
};

// Replace the URL's query with the session's, if the URL's path is the session's page.
function writeUrlQuery(syncState) {
  const page = location.pathname.split("/").pop();
  const isHome = syncState.data.page === "home" && !syncState.data.pages.includes(page);
  if (page === syncState.data.page || isHome) {
    history.replaceState(history.state, "", `${location.pathname}?${syncState.data.query}`);
  }
}

function sendStoredValues(syncState) {
  syncState.setTriggerValue("message", {
    samples: readStorage("localStorage", "samples"),
    report: readStorage("localStorage", "report"),
    uploadKey: readStorage("sessionStorage", "locker"),
  });
}

// Patch history.pushState, listen for reconnection and storage events, and return the shared state.
function installHooks() {
  const syncState = {};
  // Streamlit pushes an entry for every query change, sometimes with the previous page's path.
  const originalPushState = history.pushState.bind(history);
  history.pushState = (state, title, url) => {
    if (new URL(url, location.href).pathname === location.pathname) return;
    originalPushState(state, title, url);
    writeUrlQuery(syncState);
  };
  // After a long disconnection the session has expired, and the new one would ignore the next click.
  const app = document.querySelector("[data-testid=stApp]");
  new MutationObserver(() => {
    if (app.dataset.testConnectionState === "CONNECTED") setTimeout(() => sendStoredValues(syncState), 50);
  }).observe(app, { attributeFilter: ["data-test-connection-state"] });
  // A storage event means that another tab has written a value.
  addEventListener("storage", (event) => event.key?.startsWith("knn-") && sendStoredValues(syncState));
  return syncState;
}

export default function ({ data: { json }, setTriggerValue }) {
  const syncState = (window.knnSyncState ??= installHooks());
  const data = JSON.parse(json);
  const isNewSession = syncState.data?.sessionId !== data.sessionId;
  if (syncState.data?.page !== data.page) document.documentElement.style.removeProperty("--knn-min-page-height");
  Object.assign(syncState, { data, setTriggerValue });
  writeUrlQuery(syncState);
  if (data.uploadKey) {
    try {
      sessionStorage.setItem("knn-locker", data.uploadKey);
    } catch {}
  }
  const hasStoredValues =
    readStorage("localStorage", "samples") ||
    readStorage("localStorage", "report") ||
    readStorage("sessionStorage", "locker");
  if (isNewSession && hasStoredValues) sendStoredValues(syncState);
}
