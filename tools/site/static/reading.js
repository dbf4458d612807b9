// Expands answers, scrolls to anchors, and keeps the scroll position when the language is switched.

function expandAnswer(question) {
  const [, next] = [...document.querySelectorAll(".lb-question, .lb-answer")].filter(
    (other) => other === question || question.compareDocumentPosition(other) & Node.DOCUMENT_POSITION_FOLLOWING);
  if (next?.matches(".lb-answer")) next.open = true;
}

function scrollToAnchor() {
  const id = location.hash.slice(1);
  if (!/^s\d+(-\d+)?$/.test(id)) return;
  // The other language may have fewer paragraphs in this section.
  const passage = document.getElementById(id) ?? document.getElementById(id.split("-")[0]);
  passage?.closest(".lb-answer")?.setAttribute("open", "");
  passage?.scrollIntoView({ behavior: "instant" });
}

function getVisibleAnchor() {
  const top = document.querySelector(".mobile-header").offsetHeight;
  const passages = document.querySelectorAll("article :is([data-passage], h2, h3):not(.lb-answer:not([open]) *)");
  const passage = scrollY > 0 && [...passages].find((candidate) => candidate.id && candidate.getBoundingClientRect().bottom > top + 20);
  return passage ? `#${passage.id}` : "";
}

addEventListener("click", ({ target }) => {
  const question = target.closest("summary")?.closest(".lb-question");
  if (question) expandAnswer(question);
  const link = target.closest(".lb-language");
  if (link) Object.assign(link, { search: location.search, hash: document.querySelector(".lb-search") ? location.hash : getVisibleAnchor() });
});

// The query goes in the URL fragment, which is not sent to the server and can hold a long traceback.
addEventListener("submit", (event) => {
  if (event.target.role !== "search") return;
  event.preventDefault();
  document.getElementById("__navigation").checked = false;
  location.href = `search.html#${new URLSearchParams(new FormData(event.target))}`;
});

addEventListener("beforeprint", () => {
  const collapsed = document.querySelectorAll(".lb-answer:not([open])");
  for (const answer of collapsed) answer.open = true;
  addEventListener("afterprint", () => collapsed.forEach((answer) => { answer.open = false; }), { once: true });
});

addEventListener("hashchange", scrollToAnchor);
addEventListener("DOMContentLoaded", () => {
  for (const caption of document.querySelectorAll("p[role=heading]")) caption.ariaLevel = 2; // Sphinx omits it
  const link = document.querySelector(".lb-language").cloneNode(true);
  document.querySelector(".mobile-header .header-right").prepend(link);
  fitContent(document.querySelector("article")); // before scrolling, because it changes the layout
  if (performance.getEntriesByType("navigation")[0]?.type === "navigate") scrollToAnchor();
});
