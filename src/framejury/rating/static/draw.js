// Builds a page's media, texts and questions.

import { choose } from "./answers.js";
import { $, make, paragraph } from "./dom.js";
import { frames, player } from "./media.js";
import { state } from "./state.js";
import { pointAt } from "./status.js";

// A prompt file breaks its long sentences at a width that is not this page's.
const unwrapped = (text) => text.replace(/^(.{80,})\n(?=[a-z])/gm, "$1 ");

const FOLDS_FROM = 200; // characters
const instructionsSeen = new Map(); // by text: whether the rater unfolded them

const block = ({ label, text }) => make("div", { className: "block" }, make("h2", {}, label), paragraph(text));

/** Long instructions fold up to their first line. */
function instructions(text) {
  const [first, ...rest] = unwrapped(text).split(/\n+/);
  if (text.length < FOLDS_FROM || !rest.length) return paragraph(unwrapped(text));
  const fold = make("details", { open: true }, make("summary", { dir: "auto" }, first), paragraph(rest.join("\n")));
  fold.classList.toggle("known", instructionsSeen.get(text) === false);
  fold.firstChild.onclick = () => instructionsSeen.set(text, !fold.open);
  if (!instructionsSeen.has(text)) instructionsSeen.set(text, false);
  return fold;
}

/** Makes room on a page that is too long, but never hides words that the rater has not had before. */
export function foldKnownInstructions() {
  if (document.documentElement.scrollHeight <= innerHeight) return;
  for (const fold of document.querySelectorAll(".prompt .known")) fold.open = false;
}

/** A prompt in its own order. Tagged texts that follow each other stand side by side. */
function promptCard(blocks) {
  const card = make("section", { className: "prompt card" });
  for (const one of blocks) {
    if (one.label && !card.lastChild?.matches(".texts")) card.append(make("div", { className: "texts" }));
    if (one.label) card.lastChild.append(block(one));
    else card.append(instructions(one.text));
  }
  return card;
}

/** What a text is rated against. The style sheet keeps its first part in sight, if that is a video or frames. */
function source(shown, className) {
  if (!shown) return null;
  const hasFrames = shown.frames.length > 0;
  const parts = [shown.video && player(shown.video, hasFrames), hasFrames && frames(shown.frames), ...shown.blocks.map(block)];
  return parts.some(Boolean) ? make("section", { className }, ...parts) : null;
}

function optionButton({ label, key, none }, onclick) {
  const shown = key && key !== label ? key : none && "0";
  const shortcut = shown && make("kbd", { ariaHidden: "true" }, shown);
  return make("button", { role: "radio", tabIndex: -1, onclick }, label, shortcut);
}

function questionRow({ label, card, options }, at) {
  const ariaLabel = card === null ? label : `${label} of ${state.view.cards[card].name}`;
  const buttons = options.map((option, place) => optionButton(option, ({ detail }) => choose(at, place, !detail)));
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
    isPrompt ? promptCard(view.source.blocks) : make("div", { className: "cards" }, ...view.cards.map(textCard)),
    general.length && make("section", { className: "card general" }, ...general));
  const beside = shared && !view.cards.some(({ captions }) => captions);
  $("#work").className = beside ? "beside" : isPrompt ? "alone" : "";
  $("#work").replaceChildren(...[shared, answers].filter(Boolean));
}
