// Flags widgets for live.css when their kernel is stopped, unreachable or busy. ipywidgets only detects a restart.

const STATE_LOST_STATUSES = ["starting", "restarting", "autorestarting", "terminating", "dead"];

export function attach(panel) {
  const session = panel.sessionContext;

  function markWidgetsStale() {
    for (const cell of panel.content.widgets) {
      for (const widget of cell.node.querySelectorAll(".lb-live")) widget.dataset.lbGone = "";
    }
  }

  session.kernelChanged.connect(markWidgetsStale);
  session.statusChanged.connect((_session, status) => STATE_LOST_STATUSES.includes(status) && markWidgetsStale());
  session.connectionStatusChanged.connect((_session, status) => {
    panel.toggleClass("lb-unreachable", status !== "connected");
  });

  // CSS can read a slider's position, but not typed text, so flag that. The kernel's next output clears the flag.
  const onControlEvent = (name, selector, handler) => panel.node.addEventListener(name, ({ target }) => {
    if (target.matches(`.lb-controls ${selector}`)) handler(target);
  });
  const markInputPending = (input) => input.closest(".lb-live").querySelector(".lb-late")?.classList.add("lb-typed");
  let previousValue;
  onControlEvent("input", "[type=text]", markInputPending);
  onControlEvent("focusin", "[type=number]", (input) => { previousValue = input.valueAsNumber; });
  onControlEvent("change", "[type=number]", (input) => {
    if (input.valueAsNumber !== previousValue) markInputPending(input);
    previousValue = input.valueAsNumber;
  });
}
