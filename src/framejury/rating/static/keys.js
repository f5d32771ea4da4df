// The keyboard's shortcuts.

import { choose } from "./answers.js";
import { $ } from "./dom.js";
import { toggleVideo } from "./media.js";
import { isAllowed } from "./picks.js";
import { countOpen, firstOpen, state } from "./state.js";
import { pointAt } from "./status.js";
import { back, next } from "./turning.js";

/** The Latin letter or digit that was typed or, on another layout, the one at that place of a US keyboard. */
function latinKey({ key, code }) {
  if (/^[a-z0-9]$/i.test(key)) return key.toUpperCase();
  return /^(?:Key|Digit)(.)$/.exec(code)?.[1];
}

/** Chooses the current question's next allowed option to the right (1) or to the left (-1). */
function stepOption(by) {
  const { view, current } = state;
  const { options } = view.questions[current];
  let option = (view.answers[current] ?? (by > 0 ? -1 : options.length)) + by;
  while (options[option] && !isAllowed(view, current, option)) option += by;
  if (options[option]) choose(current, option);
  pointAt(current);
}

function actionFor(event) {
  const { view, current } = state;
  const onVideo = event.target.matches("video");
  const named = {
    ArrowDown: () => pointAt(current + 1),
    ArrowUp: () => pointAt(current - 1),
    ArrowRight: !onVideo && (() => stepOption(1)),
    ArrowLeft: !onVideo && (() => stepOption(-1)),
    Enter: () => (countOpen() ? pointAt(firstOpen()) : next()),
    Backspace: back,
    " ": $("video") && (() => toggleVideo($(`#q${current}`))),
  };
  const typed = view.questions[current].options.findIndex(({ key }) => key === latinKey(event));
  return typed >= 0 ? () => choose(current, typed) : named[event.key];
}

export function onKey(event) {
  if ($("main").hidden || $("#zoom").open || event.ctrlKey || event.metaKey || event.altKey) return;
  const action = actionFor(event);
  if (!action) return;
  // A key that is held down acts once, but for the arrows.
  if (event.repeat && !event.key.startsWith("Arrow")) return event.preventDefault();
  // These two keys belong to a control that has the focus.
  if (["Enter", " "].includes(event.key) && event.target.matches("button, summary, video")) return;
  event.preventDefault();
  action();
}
