// Connects the page's buttons and events, and starts it.

import { catchUp } from "./answers.js";
import { $ } from "./dom.js";
import { onKey } from "./keys.js";
import { postAnswers } from "./requests.js";
import { hasUnsaved, state } from "./state.js";
import { back, changeRater, next, reportUnfinished, turnTo, welcome } from "./turning.js";

let clickedQuestion = null;

/** By the second click of a double click, another page or another question can be under the pointer. */
function dropSecondClick(event) {
  const question = event.target.closest(".question");
  if (event.detail <= 1) clickedQuestion = question;
  // Within one question, two quick clicks can be a correction.
  if (event.detail <= 1 || (question && question === clickedQuestion) || event.target.matches("video, input")) return;
  event.preventDefault();
  event.stopPropagation();
}

function openListedPage({ target }) {
  if (target.matches("button")) turnTo(state.view.rater, target.value);
}

/** The last chance to send what waits in the queue. Nobody is left to read of a failure. */
function onClose() {
  if (hasUnsaved()) postAnswers(state.view, state.unsaved).catch(() => {});
  reportUnfinished(false).catch(() => {});
}

addEventListener("click", dropSecondClick, { capture: true });
addEventListener("keydown", onKey);
addEventListener("focus", catchUp);
addEventListener("beforeunload", (event) => hasUnsaved() && event.preventDefault());
addEventListener("pagehide", onClose);

$("#welcome").onsubmit = (event) => {
  event.preventDefault();
  turnTo($("#name").value);
};
$("#leave").onclick = changeRater;
$("#back").onclick = back;
$("#next").onclick = next;
$("#review").onclick = () => turnTo(state.view.rater, 0);
$("#skipped").onclick = openListedPage;
$("#finished .pages").onclick = openListedPage;
$("#zoom").onclick = () => $("#zoom").close();

if (sessionStorage.getItem("rater")) turnTo(sessionStorage.getItem("rater"));
else welcome();
