// Giving answers, and getting them saved.

import { showProblem } from "./dom.js";
import { isAllowed, isHalfPicked, pick, restoreHalfPick } from "./picks.js";
import { getPage, postAnswers } from "./requests.js";
import { hasUnsaved, state } from "./state.js";
import { pointAt, refresh } from "./status.js";

let queue = Promise.resolve(); // one request at a time, so that the last answer given is the one kept

export function choose(question, option) {
  const { view } = state;
  if (state.turning || !isAllowed(view, question, option)) return;
  if (view.form === "pick") {
    state.hint = pick(view, question, option);
    if (!isHalfPicked(view)) state.unsaved = { ...view.answers };
  } else {
    view.answers[question] = option;
    state.unsaved = { ...state.unsaved, [question]: option };
  }
  save();
  pointAt(question + 1);
}

/** Resolves when every answer given so far is saved, or has failed to be. */
export const save = () => (queue = queue.then(sendUnsaved));

/** Takes in what the same rater has saved in another tab. */
export const catchUp = () => (queue = queue.then(fetchSaved));

async function sendUnsaved() {
  if (!hasUnsaved()) return;
  const sent = state.unsaved;
  try {
    const saved = await postAnswers(state.view, sent);
    if (state.unsaved === sent) state.unsaved = {};
    showProblem(null);
    takeIn(saved);
  } catch (error) {
    showProblem(`Not saved. ${error.message}`, save);
    refresh();
  }
}

async function fetchSaved() {
  const { view } = state;
  if (!view || view.page === null) return;
  const saved = await getPage(view.rater, view.page).catch(() => null); // the next answer will show the problem
  if (saved && view === state.view) takeIn(saved);
}

function takeIn({ answers, done, skipped }) {
  Object.assign(state.view, { done, skipped, answers: { ...answers, ...state.unsaved } });
  restoreHalfPick(state.view);
  refresh();
}
