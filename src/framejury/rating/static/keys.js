// The keyboard's shortcuts.

import { choose } from "./answers.js";
import { $ } from "./dom.js";
import { toggleVideo } from "./media.js";
import { countOpen, firstOpen, state } from "./state.js";
import { pointAt } from "./status.js";
import { back, next } from "./turning.js";

/** The Latin letter or digit that was typed or, on another layout, the one at that place of a US keyboard. */
function latinKey({ key, code }) {
  if (/^[a-z0-9]$/i.test(key)) return key.toUpperCase();
  return /^(?:Key|Digit)(.)$/.exec(code)?.[1];
}

/** Moves the focus to the current question's next option to the right (1) or to the left (-1). It chooses nothing. */
function stepOption(by) {
  const buttons = [...$(`#q${state.current}`).querySelectorAll("button:enabled")];
  const from = buttons.includes(document.activeElement) ? document.activeElement : buttons.find((one) => one.ariaChecked === "true");
  const to = from ? (buttons[buttons.indexOf(from) + by] ?? from) : buttons.at(by > 0 ? 0 : -1);
  state.focusedByKey = true;
  to?.focus({ focusVisible: true });
}

function actionFor(event) {
  const { view, current } = state;
  if (view.page === null) return event.key === "Backspace" && back;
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
  const { options } = view.questions[current];
  const typed = options.findIndex(({ key }) => key === latinKey(event));
  const option = typed < 0 && latinKey(event) === "0" ? options.findIndex(({ none }) => none) : typed;
  return option >= 0 ? () => choose(current, option, true) : named[event.key];
}

export function onKey(event) {
  if (event.key === "Tab") state.focusedByKey = true;
  if (!state.view || $("#zoom").open || event.target.matches("input") || event.ctrlKey || event.metaKey || event.altKey) return;
  const action = actionFor(event);
  if (!action) return;
  // A key that is held down acts once, but for the arrows.
  if (event.repeat && !event.key.startsWith("Arrow")) return event.preventDefault();
  // These two keys belong to a control that the rater went to by keyboard, and not to one that was merely clicked.
  if (["Enter", " "].includes(event.key) && state.focusedByKey && event.target.matches("button, summary, video")) return;
  event.preventDefault();
  action();
}
