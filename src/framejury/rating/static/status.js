// The parts of the page that change with each answer: the marks, the counts and the notices.

import { $, make } from "./dom.js";
import { waiting } from "./outbox.js";
import { isAllowed, isHalfPicked } from "./picks.js";
import { countOpen, state } from "./state.js";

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
  $("#refused").hidden = !state.refused;
  $("#refused span").textContent = state.refused;
  if (!view) return;
  const place = view.page === null ? "" : `Page ${view.page + 1} of ${view.total}, `;
  $("#count").textContent = `${place}${view.done} finished`;
  Object.assign($("#progress"), { max: view.total, value: view.done });
  $("#jump input").max = view.total;
  Object.assign($("#hint"), { textContent: state.hint, hidden: !state.hint });
  $("#status").textContent = statusText(view);
  $("#back").disabled = view.page === 0;
  $("#next").hidden = $("#keys").hidden = view.page === null;
  if (view.page === null) return showEnd(view);
  view.questions.forEach((_, at) => markQuestion(view, at));
  showSkipped(view.skipped.filter((page) => page !== view.page));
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
  if (waiting().length) return state.cutOff ? "Not saved" : "Saving…";
  if (view.page === null) return "";
  if (isHalfPicked(view)) return "Now pick the second best";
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
  $("#finished .pages").replaceChildren(...pageButtons(waiting().length ? [] : skipped));
  if (waiting().length) {
    $("#finished h1").textContent = "Some answers are not saved yet.";
    $("#finished p").textContent = "Leave this page open until they are, or open the link again later in this browser.";
  }
  showSkipped([]);
}
