// Builds a page's media, texts and questions.

import { choose } from "./answers.js";
import { $, make, paragraph } from "./dom.js";
import { frames, player } from "./media.js";
import { state } from "./state.js";
import { pointAt } from "./status.js";

// A prompt file breaks its long sentences at a width that is not this page's.
const unwrapped = (text) => text.replace(/^(.{80,})\n(?=[a-z])/gm, "$1 ");

function block({ label, text }) {
  if (!label) return paragraph(unwrapped(text));
  return make("div", { className: "block" }, make("h2", {}, label), paragraph(text));
}

/** What a text is rated against. The style sheet keeps its first part in sight, if that is a video or frames. */
function source(shown, className) {
  if (!shown) return null;
  const hasFrames = shown.frames.length > 0;
  const parts = [shown.video && player(shown.video, hasFrames), hasFrames && frames(shown.frames), ...shown.blocks.map(block)];
  return parts.some(Boolean) ? make("section", { className }, ...parts) : null;
}

function optionButton({ label, key }, onclick) {
  const shortcut = key && key !== label && make("kbd", { ariaHidden: "true" }, key);
  return make("button", { role: "radio", tabIndex: -1, onclick }, label, shortcut);
}

function questionRow({ label, card, options }, at) {
  const ariaLabel = card === null ? label : `${label} of ${state.view.cards[card].name}`;
  const buttons = options.map((option, place) => optionButton(option, () => choose(at, place)));
  const onfocus = () => at === state.current || pointAt(at, false);
  const properties = { id: `q${at}`, className: "question", role: "radiogroup", ariaLabel, tabIndex: 0, onfocus };
  return make("div", properties, make("span", {}, label), make("div", { className: "options" }, ...buttons));
}

/** The questions under one text or, for null, those about the whole page. */
const questionsOf = (card) => state.view.questions.flatMap((question, at) => (question.card === card ? [questionRow(question, at)] : []));

function textCard({ name, source: own, text, captions }, at) {
  const lines = captions?.map((caption) => make("li", { dir: "auto" }, caption || "(empty)"));
  const body = lines?.length ? make("ol", {}, ...lines) : paragraph(text);
  const asks = make("div", { className: "asks" }, ...questionsOf(at));
  return make("article", { className: "card" }, make("h2", {}, `Text ${name}`), source(own, "source"), body, asks);
}

export function drawGuidelines({ own, guidelines }) {
  const rules = [own, ...guidelines].filter(Boolean);
  $("#guidelines").hidden = !rules.length;
  $("#guidelines div").replaceChildren(...rules.map(paragraph));
}

export function drawWork(view) {
  // A page with no cards puts a prompt. The prompt's text stands with its question, beside the media.
  const isPrompt = !view.cards.length;
  const shared = source(isPrompt ? { ...view.source, blocks: [] } : view.source, "source shared");
  const general = questionsOf(null);
  const answers = make("div", { className: "answers" },
    isPrompt ? source({ frames: [], blocks: view.source.blocks }, "prompt card") : make("div", { className: "cards" }, ...view.cards.map(textCard)),
    general.length && make("section", { className: "card general" }, ...general));
  const beside = shared && !view.cards.some(({ captions }) => captions);
  $("#work").className = beside ? "beside" : isPrompt ? "alone" : "";
  $("#work").replaceChildren(...[shared, answers].filter(Boolean));
}
