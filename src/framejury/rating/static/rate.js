// Connects the page's buttons and events, and starts it.

import { catchUp, save } from "./answers.js";
import { $ } from "./dom.js";
import { onKey } from "./keys.js";
import { waiting } from "./outbox.js";
import { postAnswers } from "./requests.js";
import { state } from "./state.js";
import { refresh } from "./status.js";
import { back, changeRater, next, reportUnfinished, turnTo, welcome } from "./turning.js";

let clickedQuestion = null;
let clickedButton = null;

/** By the second click of a double click, another page or another question can be under the pointer. */
function dropSecondClick(event) {
  const question = event.target.closest(".question");
  if (event.detail <= 1) [clickedQuestion, clickedButton] = [question, event.target.closest("#back, #next")];
  // Within one question, two quick clicks can be a correction.
  if (event.detail <= 1 || (question && question === clickedQuestion) || event.target === clickedButton || event.target.matches("video, input")) return;
  event.preventDefault();
  event.stopPropagation();
}

function openListedPage({ target }) {
  if (target.matches("button")) turnTo(state.view.rater, target.value);
}

/** What does not get through is sent when the link is next opened. */
function onClose() {
  for (const entry of waiting()) postAnswers(entry).catch(() => {});
  reportUnfinished(state.view?.shared).catch(() => {}); // a shared page goes to another rater at once
}

addEventListener("click", dropSecondClick, { capture: true });
addEventListener("keydown", onKey, { capture: true });
addEventListener("pointerdown", () => (state.focusedByKey = false), { capture: true });
addEventListener("focus", catchUp);
addEventListener("beforeunload", (event) => waiting().length && event.preventDefault());
addEventListener("pagehide", onClose);

$("#welcome").onsubmit = (event) => {
  event.preventDefault();
  turnTo($("#name").value);
};
$("#leave").onclick = changeRater;
$("#back").onclick = back;
$("#next").onclick = ({ detail }) => next(detail <= 1); // a double click skips no page
$("#jump").onsubmit = (event) => {
  event.preventDefault();
  turnTo(state.view.rater, $("#jump input").valueAsNumber - 1);
  event.target.reset();
};
$("#refused button").onclick = () => {
  state.refused = "";
  refresh();
};
$("#skipped").onclick = openListedPage;
$("#finished .pages").onclick = openListedPage;
$("#zoom").onclick = () => $("#zoom").close();
new ResizeObserver(() => document.body.style.setProperty("--bar", `${$("#bar").offsetHeight}px`)).observe($("#bar"));

save();
if (sessionStorage.getItem("rater")) turnTo(sessionStorage.getItem("rater"));
else welcome();
