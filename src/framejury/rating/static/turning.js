// Moving between the welcome form, the pages and the end.

import { keepTrying, save } from "./answers.js";
import { $, showOnly, showProblem } from "./dom.js";
import { drawGuidelines, drawWork, foldKnownInstructions } from "./draw.js";
import { withWaiting } from "./outbox.js";
import { getPage, postUnfinished } from "./requests.js";
import { countOpen, firstOpen, state } from "./state.js";
import { pointAt, refresh } from "./status.js";

const PAGES_AHEAD = 2;

const fetched = new Map(); // this rater's pages by number, for when the server is down
let pagesShown = 0;
let queue = Promise.resolve();

/** Turns are made one after another, so each starts from the page that the last one reached. */
function inTurn(turn) {
  state.turns += 1;
  queue = queue.then(() => state.cutOff || save()).then(turn)
    .catch((error) => showProblem(error.message, () => inTurn(turn)))
    .finally(() => (state.turns -= 1));
}

/** `skipping` says that the rater passes the page on purpose. */
async function open(rater, page, skipping = false) {
  const spare = page === "end" ? { ...state.view, page: null } : fetched.get(page);
  try {
    if (!(state.cutOff && spare)) {
      await reportUnfinished(skipping);
      const view = await getPage(rater, page);
      if (!state.cutOff) showProblem(null);
      return show(view);
    }
  } catch (error) {
    if (error.status < 500 || !state.view) throw error;
    keepTrying(error);
  }
  const { done, total, skipped } = state.view;
  if (spare) return show({ ...spare, done, total, skipped });
  state.hint = `Page ${page + 1} cannot be opened until the server is back.`;
  refresh();
}

export const turnTo = (rater, page) => inTurn(() => open(rater, page));

export const back = () => inTurn(() => {
  const { rater, page, total } = state.view;
  return page === 0 || open(rater, (page ?? total) - 1);
});

/** Passes a page with open questions only if `maySkip`. */
export const next = (maySkip = false) => inTurn(() => {
  const { rater, page, total } = state.view;
  if (page !== null && (maySkip || !countOpen())) return open(rater, page + 1 < total ? page + 1 : "end", true);
});

/** Tells the researcher of a page that is skipped, or is begun and then left. */
export async function reportUnfinished(skipping) {
  const { view } = state;
  if (!view || view.page === null || !countOpen()) return;
  if (skipping || countOpen() < view.questions.length) await postUnfinished(view);
}

export function show(view) {
  Object.assign(state, { view, hint: "" });
  sessionStorage.setItem("rater", view.rater);
  $("#title").textContent = view.title;
  $("#rater").textContent = view.rater;
  if (view.page === null) {
    $("#work").replaceChildren();
    showOnly("header", "#finished", "footer");
    return refresh();
  }
  // Open for the first page that a rater sees; after that, as the rater leaves it.
  if (pagesShown < 2) $("#guidelines").open = pagesShown === 0;
  pagesShown += 1;
  view.answers = withWaiting(view);
  fetched.set(view.page, view);
  drawGuidelines(view);
  drawWork(view);
  showOnly("header", "main", "footer");
  foldKnownInstructions();
  scrollTo(0, 0);
  pointAt(firstOpen(), false);
  // In a study that raters share, asking for a page would keep it from the others.
  if (!state.cutOff && !view.shared) fetchAhead(view).catch(() => {}); // the next answer will show the problem
}

async function fetchAhead({ rater, page, total }) {
  for (let at = page + 1; at < total && at <= page + PAGES_AHEAD; at++) {
    if (fetched.has(at)) continue;
    const view = await getPage(rater, at);
    if (state.view?.rater !== rater || fetched.has(at)) return;
    fetched.set(at, view);
    for (const { source } of [view, ...view.cards]) source?.frames.forEach((address) => (new Image().src = address));
  }
}

export function welcome() {
  showOnly("#welcome");
  $("#skipped").hidden = $("#hint").hidden = true;
  $("#name").value = "";
  $("#name").focus();
}

export const changeRater = () => inTurn(() => {
  reportUnfinished(false).catch(() => {}); // the next rater's first request will show the problem
  sessionStorage.removeItem("rater");
  state.view = null;
  pagesShown = 0;
  fetched.clear();
  $("#work").replaceChildren();
  welcome();
});
