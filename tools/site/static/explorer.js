// Shows the prerendered frame that matches an explorer's control values. Nothing is computed here.

async function loadFrames(name) {
  const bytes = Uint8Array.from(atob(await loadFile(name)), (c) => c.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

function getSelectedIndex(control) {
  const input = control.querySelector("[type=radio]:checked") ?? control.querySelector("input, select");
  return Number(input.type === "checkbox" ? input.checked : input.value);
}

function initializeExplorer(form) {
  const controls = [...form.querySelectorAll(".lb-control")];
  const labels = controls.map((control) => JSON.parse(control.dataset.names));
  const view = form.querySelector(".lb-view");
  const status = form.querySelector(".lb-status");
  const initialHtml = view.innerHTML;
  const frames = {}, loading = {};
  let hasMoved = false;

  const getFramesName = () => (PHONE.matches ? form.dataset.narrowFrames : form.dataset.frames);
  const ensureLoaded = (name) => (loading[name] ??= loadFrames(name).then(
    (loaded) => { frames[name] = loaded; },
    () => { delete loading[name]; },
  ));

  function updateReadouts() {
    controls.forEach((control, n) => {
      const readout = control.querySelector(".lb-readout");
      if (!readout) return;
      readout.textContent = labels[n][getSelectedIndex(control)];
      control.querySelector("input").setAttribute("aria-valuetext", readout.textContent);
      // `disabled` would move the keyboard focus out of the explorer.
      control.querySelector("button")?.setAttribute("aria-disabled", getSelectedIndex(control) === labels[n].length - 1);
    });
  }

  async function showFrame() {
    const name = getFramesName();
    hasMoved = true;
    updateReadouts();
    if (!frames[name]) {
      status.textContent = form.dataset.loading;
      await ensureLoaded(name);
    }
    status.textContent = frames[name] ? "" : form.dataset.failed;
    if (!frames[name]) { // reset the controls to match the only available frame
      form.reset();
      view.innerHTML = initialHtml;
      return updateReadouts();
    }
    const index = controls.reduce((sum, c, n) => sum * labels[n].length + getSelectedIndex(c), 0);
    view.style.minHeight = `${view.offsetHeight}px`; // prevents a layout shift below the view
    view.innerHTML = frames[name][index];
    fitContent(view);
  }

  for (const button of form.querySelectorAll("button")) {
    button.addEventListener("click", () => {
      button.parentElement.querySelector("input").stepUp();
      showFrame();
    });
  }
  form.addEventListener("input", showFrame);
  form.addEventListener("submit", (event) => event.preventDefault());
  for (const eventType of ["pointerenter", "focusin"]) form.addEventListener(eventType, () => ensureLoaded(getFramesName()));
  PHONE.addEventListener("change", async () => {
    if (hasMoved) await showFrame();
    view.style.minHeight = "";
  });
  updateReadouts();
  form.querySelector("fieldset").disabled = false;
}

addEventListener("DOMContentLoaded", () => document.querySelectorAll(".lb-explorer").forEach(initializeExplorer));
