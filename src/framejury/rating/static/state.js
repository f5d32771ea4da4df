// What this tab knows about the page on show.

export const state = {
  view: null, // the page as the server gave it, with the answers since
  current: 0, // the question that the keys answer
  turns: 0, // how many turns of the page are on their way
  cutOff: false, // the server is down, or cannot save
  focusedByKey: false, // the control that has the focus was reached by keyboard
  refused: "", // says which answer the server would not take
  hint: "", // says why an answer changed that the rater did not touch
};

export const countOpen = () => state.view.questions.length - Object.keys(state.view.answers).length;

/** The first question with no answer, or -1. */
export const firstOpen = () => state.view.questions.findIndex((_, at) => !(at in state.view.answers));
