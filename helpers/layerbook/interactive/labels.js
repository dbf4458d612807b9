// ipywidgets gives screen readers no name for a slider, and no state for a toggle button.
window.lbLabels ??= new MutationObserver(() => {
  const setAttribute = (element, name, value) =>
    element.getAttribute(name) === value || element.setAttribute(name, value);
  for (const handle of document.querySelectorAll(".lb-controls .noUi-handle")) {
    const getText = (name) => handle.closest(".widget-slider").querySelector(name).textContent;
    setAttribute(handle, "data-lm-suppress-shortcuts", "true"); // or Notebook 7 takes its arrow keys
    setAttribute(handle, "aria-label", getText(".widget-label"));
    setAttribute(handle, "aria-valuetext", getText(".widget-readout"));
  }
  for (const button of document.querySelectorAll(".lb-controls .widget-toggle-button")) {
    setAttribute(button, "aria-pressed", String(button.classList.contains("mod-active")));
  }
});
window.lbLabels.observe(document.body, { childList: true, subtree: true });
