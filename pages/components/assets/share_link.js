// Renders a link, a button that copies it, and its QR code.
export default function ({ data: { json }, parentElement }) {
  const { link, qrCodeUrl } = JSON.parse(json);
  if (!parentElement.querySelector(".knn-share-link")) {
    parentElement.insertAdjacentHTML(
      "beforeend",
      `<div class="knn-share-link"><input readonly aria-label="Link to this view"><button></button>
        <img alt="The link as a QR code"></div>`,
    );
    // The popover is last in the tab order, so move the focus into it.
    requestAnimationFrame(() => parentElement.querySelector("button").focus({ preventScroll: true }));
  }
  const [linkInput, button, qrImage] = parentElement.querySelector(".knn-share-link").children;
  if (linkInput.value !== link) button.textContent = "Copy";
  linkInput.value = link;
  Object.assign(qrImage, qrCodeUrl ? { src: qrCodeUrl, hidden: false } : { hidden: true });
  button.onclick = () => {
    linkInput.select();
    // Unlike navigator.clipboard, execCommand also works over plain HTTP, as on a classroom network.
    if (document.execCommand("copy")) button.textContent = "Copied";
  };
}
