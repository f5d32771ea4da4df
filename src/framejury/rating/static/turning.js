// Moving between the welcome form, the pages and the end.

import { save } from "./answers.js";
import { $, showOnly, showProblem } from "./dom.js";
import { drawGuidelines, drawWork } from "./draw.js";
import { restoreHalfPick } from "./picks.js";
import { getPage, postUnfinished } from "./requests.js";
import { countOpen, firstOpen, hasUnsaved, state } from "./state.js";
import { pointAt, refresh } from "./status.js";

let pagesShown = 0;

/** A page is not left while one of its answers is unsaved. `skipping` says that the rater passes it on purpose. */
export async function turnTo(rater, page, skipping = false) {
  if (state.turning) return;
  state.turning = true;
  await save();
  try {
    if (hasUnsaved()) return;
    await reportUnfinished(skipping);
    show(await getPage(rater, page));
  } catch (error) {
    showProblem(error.message, () => turnTo(rater, page, skipping));
  } finally {
    state.turning = false;
  }
}

export function back() {
  const { rater, page } = state.view;
  if (page > 0) turnTo(rater, page - 1);
}

export function next() {
  const { rater, page, total } = state.view;
  turnTo(rater, page + 1 < total ? page + 1 : "end", true);
}

/** Tells the researcher of a page that is skipped, or is begun and then left. */
export async function reportUnfinished(skipping) {
  const { view } = state;
  if (!view || view.page === null || !countOpen()) return;
  if (skipping || countOpen() < view.questions.length) await postUnfinished(view);
}

function show(view) {
  Object.assign(state, { view, hint: "" });
  sessionStorage.setItem("rater", view.rater);
  showProblem(null);
  $("#title").textContent = view.title;
  $("#rater").textContent = view.rater;
  if (view.page === null) {
    $("#work").replaceChildren();
    showOnly("header", "#finished");
    return refresh();
  }
  // Open for the first page that a rater sees; after that, as the rater leaves it.
  if (pagesShown < 2) $("#guidelines").open = pagesShown === 0;
  pagesShown += 1;
  restoreHalfPick(view);
  drawGuidelines(view);
  drawWork(view);
  showOnly("header", "main", "footer");
  scrollTo(0, 0);
  pointAt(firstOpen(), false);
}

export function welcome() {
  showOnly("#welcome");
  $("#skipped").hidden = $("#hint").hidden = true;
  $("#name").value = "";
  $("#name").focus();
}

export async function changeRater() {
  await save();
  if (hasUnsaved() || state.turning) return;
  reportUnfinished(false).catch(() => {}); // the next rater's first request will show the problem
  sessionStorage.removeItem("rater");
  state.view = null;
  pagesShown = 0;
  $("#work").replaceChildren();
  welcome();
}
