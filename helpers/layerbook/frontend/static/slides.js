// Slide navigation keys, the scroll position on exit, and resetting votes for each presentation.
// jupyterlab-slideshow does not bind a presentation remote's keys, its up and down arrows stay within
// a slide, and its shortcuts apply only in the notebook's command mode.

const FORWARD_KEYS = [" ", "ArrowRight", "ArrowDown", "PageDown"];
const BACK_KEYS = ["ArrowLeft", "ArrowUp", "PageUp"];

// Returns whether `target` handles `key` itself. A remote's PageUp and PageDown always navigate.
function consumesKey(target, key, isFocusedByTab) {
  if (key.startsWith("Page")) return false;
  if (target.isContentEditable) return true;
  if (isFocusedByTab && target.closest(".jp-OutputArea, .jp-Deck-Remote button")) return true;
  if (target.matches("input[type=number]")) return key === "ArrowUp" || key === "ArrowDown";
  if (!target.matches("input[type=text], textarea")) return false;
  if (key === "ArrowLeft") return target.selectionEnd > 0;
  return key === " " || (key === "ArrowRight" && target.selectionStart < target.value.length);
}

export function bindNavigationKeys(app) {
  let isFocusedByTab = false;
  addEventListener("pointerdown", () => { isFocusedByTab = false; }, true);

  function onKeyDown(event) {
    const { key, target } = event;
    const panel = app.shell.currentWidget;
    const isInDeck = target === document.body || target.closest(".jp-Deck, .jp-Deck-Remote");
    if (!panel?.hasClass("jp-Deck") || !panel.content?.widgets || !isInDeck) return;
    if (event.ctrlKey || event.altKey || event.metaKey || event.isComposing) return;
    if (key === "Tab") isFocusedByTab = true;

    let command;
    if (key === "Escape") {
      const isTyping = target.isContentEditable || target.matches("[type=text], [type=number]");
      command = isTyping || isFocusedByTab ? "" : "deck:stop";
    } else if ([...FORWARD_KEYS, ...BACK_KEYS].includes(key) && !consumesKey(target, key, isFocusedByTab)) {
      command = BACK_KEYS.includes(key) || event.shiftKey ? "deck:back" : "deck:forward";
    } else {
      return;
    }
    event.preventDefault();
    event.stopImmediatePropagation();
    isFocusedByTab = false;
    target.blur();
    panel.content.mode = "command";
    panel.content.deselectAll();
    if (command) app.commands.execute(command);
    panel.content.activeCell?.node.focus({ preventScroll: true });
  }
  addEventListener("keydown", onKeyDown, true);
}

// Leaving the slides would otherwise scroll to the top. Their exit button runs no command, so observe the DOM.
export function restoreScrollOnExit(app) {
  new MutationObserver(() => {
    if ("jpDeckMode" in document.body.dataset) return;
    const cell = app.shell.currentWidget?.content?.activeCell;
    requestAnimationFrame(() => cell?.node.scrollIntoView({ block: "center" }));
  }).observe(document.body, { attributeFilter: ["data-jp-deck-mode"] });
}

// layerbook.css shows a reply on a slide only where there has been a vote since the slides began.
export function trackVotes(app) {
  addEventListener("click", ({ target }) => {
    target.closest?.(".jp-Deck .lb-answer")?.closest(".lb-live").toggleAttribute("data-lb-voted", true);
  }, true);
  app.commands.commandExecuted.connect((_commands, { id }) => {
    if (!["deck:start", "deck:stop", "deck:toggle"].includes(id)) return;
    for (const cell of app.shell.currentWidget?.content?.widgets ?? []) {
      for (const widget of cell.node.querySelectorAll("[data-lb-voted]")) delete widget.dataset.lbVoted;
      for (const reply of cell.node.querySelectorAll(".lb-still details")) reply.open = false;
    }
  });
}
