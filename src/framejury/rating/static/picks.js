// The form "pick". Best and second best are one rating, so they are sent together.

const BEST = 0;
const SECOND = 1;
const none = (view) => view.questions[SECOND].options.length - 1;

export const isHalfPicked = (view) => view.form === "pick" && BEST in view.answers && !(SECOND in view.answers);
export const isNonePicked = (view) => view.form === "pick" && view.answers[BEST] === none(view);

export function isAllowed(view, question, option) {
  if (view.form !== "pick" || question === BEST) return true;
  const best = view.answers[BEST];
  if (best === undefined) return false;
  return option === none(view) || (best !== none(view) && best !== option);
}

/** Sets one pick, and returns a hint for the rater. A whole pair stays whole, so each change to it can be saved. */
export function pick(view, question, option) {
  const { answers } = view;
  const before = answers[BEST];
  answers[question] = option;
  if (isNonePicked(view)) {
    answers[SECOND] = none(view);
  } else if (answers[BEST] === answers[SECOND]) {
    answers[SECOND] = before;
  }
  const changed = before !== undefined && before !== answers[BEST] && answers[BEST] !== none(view);
  if (!changed || isHalfPicked(view)) return "";
  return `You changed the best. Check the second best, which is now ${view.questions[SECOND].options[answers[SECOND]].label}.`;
}
