// The parts of the page that change with each answer: the marks, the counts and the notices.

import { $, make } from "./dom.js";
import { isAllowed, isHalfPicked } from "./picks.js";
import { countOpen, hasUnsaved, state } from "./state.js";

const MAX_LISTED = 6;

/** Makes `question` the one that the keys answer. */
export function pointAt(question, scroll = true) {
  state.current = Math.max(0, Math.min(question, state.view.questions.length - 1));
  refresh();
  const node = $(`#q${state.current}`);
  node.focus({ preventScroll: true });
  if (scroll) node.scrollIntoView({ block: "nearest" });
}

export function refresh() {
  const { view } = state;
  const place = view.page === null ? "" : `Page ${view.page + 1} of ${view.total}, `;
  $("#count").textContent = `${place}${view.done} finished`;
  Object.assign($("#progress"), { max: view.total, value: view.done });
  Object.assign($("#hint"), { textContent: state.hint, hidden: !state.hint });
  if (view.page === null) return showEnd(view);
  view.questions.forEach((_, at) => markQuestion(view, at));
  showSkipped(view.skipped.filter((page) => page !== view.page));
  $("#status").textContent = statusText(view);
  $("#back").disabled = view.page === 0;
  Object.assign($("#next"), countOpen() ? { textContent: "Skip", className: "" } : { textContent: "Next", className: "main" });
}

function markQuestion(view, at) {
  $(`#q${at}`).classList.toggle("current", at === state.current);
  $(`#q${at}`).querySelectorAll("button").forEach((button, option) => {
    button.ariaChecked = view.answers[at] === option;
    button.disabled = !isAllowed(view, at, option);
  });
}

function statusText(view) {
  if (hasUnsaved()) return $("#problem").hidden ? "Saving…" : "Not saved";
  if (isHalfPicked(view)) return "Pick the second best to save";
  return countOpen() ? `${countOpen()} to answer` : "Saved";
}

function pageButtons(pages) {
  const buttons = pages.slice(0, MAX_LISTED).map((page) => make("button", { className: "link", value: page }, `Page ${page + 1}`));
  return pages.length > MAX_LISTED ? [...buttons, `and ${pages.length - MAX_LISTED} more`] : buttons;
}

function showSkipped(pages) {
  $("#skipped").hidden = !pages.length;
  $("#skipped").replaceChildren("You left unfinished:", ...pageButtons(pages));
}

function showEnd({ done, total, skipped }) {
  const open = total - done;
  const unfinished = open === 1 ? "1 page is unfinished." : `${open} pages are unfinished.`;
  $("#finished h1").textContent = open ? unfinished : "All done. Thank you.";
  $("#finished p").textContent = open
    ? "Please go back and answer what is open. If you cannot, tell the person who runs the study. Your finished pages are saved."
    : "Your answers are saved, and you can close this page.";
  $("#finished .pages").replaceChildren(...pageButtons(skipped));
  showSkipped([]);
}
