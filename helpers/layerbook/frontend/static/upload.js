// Rejects an oversized upload before it is sent, since the server would close the kernel's connection.

function enforceSizeLimit(input, widget) {
  const errorElement = widget.querySelector(".lb-too-large");
  input.addEventListener("change", (event) => {
    const isTooLarge = [...input.files].some((file) => file.size > Number(errorElement.dataset.bytes));
    widget.toggleAttribute("data-lb-refused", isTooLarge);
    if (isTooLarge) event.stopImmediatePropagation();
  }, { capture: true, once: true });
}

export function attach(panel) {
  panel.node.addEventListener("click", ({ target }) => {
    const widget = target.closest(".lb-upload")?.closest(".lb-live");
    if (!widget) return;
    // ipywidgets never adds its file input to the DOM, so intercept its `click` to get a reference to it.
    HTMLInputElement.prototype.click = function () {
      enforceSizeLimit(this, widget);
      HTMLElement.prototype.click.call(this);
    };
    setTimeout(() => delete HTMLInputElement.prototype.click);
  }, true);
}
