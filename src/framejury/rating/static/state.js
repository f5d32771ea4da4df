// What this tab knows about the page on show.

export const state = {
  view: null, // the page as the server gave it, with the answers since
  current: 0, // the question that the keys answer
  unsaved: {}, // answers that the server has not confirmed
  turning: false, // another page is on its way
  hint: "", // says why an answer changed that the rater did not touch
};

export const hasUnsaved = () => Object.keys(state.unsaved).length > 0;
export const countOpen = () => state.view.questions.length - Object.keys(state.view.answers).length;

/** The first question with no answer, or -1. */
export const firstOpen = () => state.view.questions.findIndex((_, at) => !(at in state.view.answers));
