// Skips editor work that has no visible effect, to speed up test_every_lesson.py.
(() => {
  // Each new editor rewrites the shared style sheet, which restyles the whole page.
  const text = Object.getOwnPropertyDescriptor(Node.prototype, "textContent");
  Object.defineProperty(HTMLStyleElement.prototype, "textContent", {
    get: text.get,
    set(css) { if (css !== this.textContent) text.set.call(this, css); },
  });
  // At each slide navigation, every other cell's editor resets its selection and measures its layout.
  Object.getPrototypeOf(jupyterapp.shell.currentWidget.content)._trimSelections = () => {};
})();
