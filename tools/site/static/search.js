// Searches searchindex.js, which tools/site/search.py writes. It uses substring matching, so
// Chinese needs no dictionary.
const { sections, errors, terms, synonyms } = layerbookIndex;
const HAN = /\p{Script=Han}/u;
const WORD = /\p{Script=Han}+|(?:(?!\p{Script=Han})[\p{L}\p{N}_])+/gu;
const MAX_SECTIONS_PER_PAGE = 2, EXCERPT_LENGTH = 170;

const escapeRegExp = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
// Preserves the length, so that match offsets are valid in the original text.
const normalize = (text) => text.toLowerCase().replace(/iz(?=[aei])/g, "is");
const stemWord = (word) => word.replace(/(?<=^[a-z]{4,})(?:ations?|ing|e[ds]?|(?<!s)s)$/, "");
const tokenize = (text) => (normalize(text).replace(/\b(?:torch\.|nn\.)+/g, "").match(WORD) ?? []).map(stemWord);
const makeWordPattern = (word) => new RegExp(HAN.test(word) ? word : `(?<![a-z])${word}`, "g");
const countMatches = (text, word) => text.match(makeWordPattern(word))?.length ?? 0;

for (const section of sections) {
  section.text = normalize([section.heading, ...section.passages.map(([, text]) => text)].join("\n"));
}

// Splits the Chinese string `run` into the longest substrings that occur in the index.
function segmentChinese(run) {
  for (let size = Math.min(run.length, 12); size >= Math.min(run.length, 2) && run; size--) {
    for (let start = 0; start + size <= run.length; start++) {
      const part = run.slice(start, start + size);
      if (!sections.some((section) => section.text.includes(part))) continue;
      const rest = [run.slice(0, start), run.slice(start + size)].filter((side) => side.length > 1);
      return [part, ...rest.flatMap(segmentChinese)];
    }
  }
  return [run];
}

function replaceSynonyms(query) {
  const keys = Object.keys(synonyms).sort((a, b) => b.length - a.length);
  return query.toLowerCase().replace(new RegExp(keys.map(escapeRegExp).join("|"), "g"), (synonym) => synonyms[synonym]);
}

// Returns the fraction of `words` covered by glossary terms of `page`, or 0 if it is at most half.
function computeTermCoverage(page, words) {
  const query = ` ${words.join(" ")} `;
  const coveredIndices = new Set(); // character indices in `query`
  for (const term of (terms[page] ?? []).map((entry) => tokenize(entry).join(" "))) {
    const start = query.indexOf(HAN.test(term) ? term : ` ${term} `) + !HAN.test(term);
    if (start > 0) [...term].forEach((_, n) => coveredIndices.add(start + n));
  }
  const coverage = coveredIndices.size / (query.length - 2);
  return coverage > 0.5 ? coverage : 0;
}

// Ranks the sections that match the most `words` by BM25, with a bonus for heading matches.
function rankSections(words) {
  const counts = sections.map((section) => words.map((word) => countMatches(section.text, word)));
  const idf = words.map((_, n) => Math.log(1 + sections.length / (1 + counts.filter((c) => c[n]).length)));
  const matchCounts = counts.map((row) => row.filter(Boolean).length);
  const minMatchCount = Math.max(...matchCounts, Math.ceil(words.length * 0.6));
  const meanLength = sections.reduce((sum, { text }) => sum + text.length, 0) / sections.length;
  return sections.flatMap((section, s) => {
    if (matchCounts[s] < minMatchCount) return [];
    const lengthNorm = 1.2 * (0.5 + 0.5 * section.text.length / meanLength);
    const score = counts[s].reduce((sum, frequency, n) =>
      sum + idf[n] * (frequency / (frequency + lengthNorm) + 0.4 * Boolean(countMatches(normalize(section.heading), words[n]))), 0);
    const isLesson = section.page in terms;
    const hasVisibleMatch = section.passages.some(([, text, isCollapsed]) => !isCollapsed && countMatches(normalize(text), words[0]));
    return [{ section, score: score * (isLesson ? 1 : 0.6) * (hasVisibleMatch ? 1 : 0.7) }];
  }).sort((a, b) => b.score - a.score).map(({ section }) => section);
}

function rankPages(queryWords, words) {
  const pages = new Map();
  for (const section of rankSections(words)) pages.set(section.page, [...pages.get(section.page) ?? [], section]);
  for (const page of Object.keys(terms)) { // also match glossary terms of the other language
    if (computeTermCoverage(page, queryWords) && !pages.has(page)) pages.set(page, [sections.find((s) => s.page === page)]);
  }
  return [...pages].sort(([a], [b]) => computeTermCoverage(b, queryWords) - computeTermCoverage(a, queryWords))
    .map(([, pageSections]) => pageSections.slice(0, MAX_SECTIONS_PER_PAGE));
}

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function renderExcerpt(text, words) {
  const anyWord = new RegExp(words.map((word) => makeWordPattern(word).source).join("|"), "g");
  const start = Math.max(0, normalize(text).search(anyWord) - EXCERPT_LENGTH / 3);
  const excerpt = (start ? "…" : "") + text.substr(start, EXCERPT_LENGTH) + (start + EXCERPT_LENGTH < text.length ? "…" : "");
  const parts = [];
  let end = 0;
  for (const { index, 0: { length } } of normalize(excerpt).matchAll(anyWord)) {
    parts.push(excerpt.slice(end, index), createElement("mark", {}, excerpt.substr(index, length)));
    end = index + length;
  }
  return createElement("p", {}, ...parts, excerpt.slice(end));
}

function renderResult(section, words) {
  // Prefer a visible passage: a collapsed one gets no excerpt, which would reveal an answer.
  const scorePassage = ([, text, isCollapsed]) => words.filter((word) => countMatches(normalize(text), word)).length - 0.5 * isCollapsed;
  const [best] = section.passages.filter((passage) => scorePassage(passage) > 0).sort((a, b) => scorePassage(b) - scorePassage(a));
  const [id, text, isCollapsed] = best ?? [section.id, "", true];
  const title = [...new Set([section.title, section.heading])].join(" › ");
  return createElement("li", {}, createElement("a", { href: `${section.page}.html#${id}` }, title), isCollapsed ? "" : renderExcerpt(text, words));
}

function renderKnownErrors(query) {
  const normalized = query.replace(/\s+/g, " ");
  const isInQuery = (text) => new RegExp(text.split("…").map(escapeRegExp).join(".{1,200}?"), "i").test(normalized);
  const { title } = sections.find((section) => section.page === "errors");
  return errors.filter(({ texts }) => texts.some(isInQuery)).map(({ id, texts, causes }) =>
    createElement("li", {}, createElement("a", { href: `errors.html#${id}` }, `${title} › ${texts.find(isInQuery)}`),
      ...causes.map((cause) => createElement("p", {}, cause))));
}

function runSearch(query) {
  const errorResults = renderKnownErrors(query);
  if (errorResults.length) return [layerbookText["known error"], errorResults];
  const queryWords = tokenize(replaceSynonyms(query)).slice(-40); // a traceback ends with the error message
  const words = [...new Set(queryWords.flatMap((word) => (HAN.test(word) ? segmentChinese(word) : word)))];
  const pages = words.length ? rankPages(queryWords, words) : [];
  const results = pages.flat().map((section) => renderResult(section, words));
  if (/\w+Error:/.test(query)) return [createElement("a", { href: "errors.html" }, layerbookText["unknown error"]), results];
  return [pages.length ? layerbookText.found.replace("{}", pages.length) : layerbookText["nothing found"], results];
}

function showResults() {
  const query = new URLSearchParams(location.hash.slice(1) || location.search).get("q") ?? "";
  const [summary, results] = query.trim() ? runSearch(query) : ["", []];
  document.querySelector(".lb-search input").value = query;
  document.getElementById("lb-summary").replaceChildren(summary);
  document.getElementById("lb-results").replaceChildren(...results);
}

addEventListener("hashchange", showResults);
showResults();
