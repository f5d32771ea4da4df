// Giving answers, and getting them saved.

import { $, showProblem } from "./dom.js";
import { forget, keep, waiting, withWaiting } from "./outbox.js";
import { isAllowed, isNonePicked, pick } from "./picks.js";
import { getPage, postAnswers } from "./requests.js";
import { countOpen, firstOpen, state } from "./state.js";
import { pointAt, refresh } from "./status.js";
import { next, show } from "./turning.js";

const RETRY_MS = 2000;
const NEVER_ACCEPTED = [400, 409]; // such an answer must not hold up those behind it

let queue = Promise.resolve(); // one request at a time, so that the last answer given is the one kept
let retry;

/** After a page's last answer `byKey`, the next question is on the next page. */
export function choose(question, option, byKey) {
  const { view } = state;
  if (state.turns || !isAllowed(view, question, option)) return;
  const openBefore = countOpen();
  if (view.form === "pick") state.hint = pick(view, question, option);
  else view.answers[question] = option;
  keep(view, view.form === "pick" ? view.answers : { [question]: option });
  save();
  const following = question + 1;
  const isLast = following === view.questions.length || isNonePicked(view) || (openBefore && !countOpen());
  pointAt(isLast && countOpen() ? firstOpen() : following);
  if (byKey && isLast && !countOpen()) next();
}

/** Resolves when every answer given so far is saved, or has failed to be. */
export const save = () => (queue = queue.then(sendWaiting));

/** Takes in what has changed on the server: the same rater's answers in another tab, or all after a restart. */
export const catchUp = () => (queue = queue.then(sendWaiting).then(fetchSaved));

/** Says what is wrong, and keeps trying until it no longer is. */
export function keepTrying(error) {
  state.cutOff = true;
  const when = error.status === 403 ? "but can be sent only by this link" : "and are sent as soon as they can be";
  showProblem(error.message + (waiting().length ? ` Your answers are kept in this browser, ${when}.` : ""), catchUp);
  clearTimeout(retry);
  retry = setTimeout(catchUp, RETRY_MS);
  refresh();
}

async function sendWaiting() {
  for (let entry; (entry = waiting()[0]); refresh()) {
    try {
      const { answers, done, total, skipped } = await postAnswers(entry);
      forget(entry);
      const { view } = state;
      if (view?.rater === entry.rater) Object.assign(view, { done, total, skipped });
      if (view?.rater === entry.rater && view.page === entry.page) view.answers = withWaiting({ ...entry, answers });
      if (state.cutOff && !waiting().length) catchUp();
    } catch (error) {
      if (!NEVER_ACCEPTED.includes(error.status)) return keepTrying(error);
      forget(entry);
      state.refused = `An answer by ${entry.rater} on page ${entry.page + 1} was not saved. ${error.message}`;
      catchUp();
    }
  }
}

async function fetchSaved() {
  const { view, cutOff } = state;
  if (cutOff && waiting().length) return;
  try {
    const fresh = view && (await getPage(view.rater, view.page ?? "end"));
    state.cutOff = false;
    if (cutOff) {
      showProblem(null);
      state.hint = ""; // it may say that a page waits for the server
    }
    if (!view || view !== state.view) return;
    // Media that failed gets one more try, as a server that was restarted only now knows it again.
    if (fresh.page !== view.page || ($(".broken") && (cutOff || !view.isRedrawn))) return show({ ...fresh, isRedrawn: true });
    const { done, total, skipped } = fresh;
    Object.assign(view, { done, total, skipped, answers: withWaiting(fresh) });
    refresh();
  } catch (error) {
    keepTrying(error);
  }
}
