// Writes the values that Python has changed to localStorage. browser_sync.js reads them.
export default function ({ data: { json } }) {
  const writtenVersions = (window.knnWrittenVersions ??= {});
  for (const [name, [version, value]] of Object.entries(JSON.parse(json))) {
    if (writtenVersions[name] === version) continue; // Do not overwrite a later write from another tab.
    writtenVersions[name] = version;
    try {
      localStorage.setItem(`knn-${name}`, value);
    } catch {} // If storage is denied or full, the value lasts only for this session.
  }
}
