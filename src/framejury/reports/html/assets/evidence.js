// One row's evidence, in the layout that its protocol declares. A layout takes the questions that it shows from `row.rest`.

const block = (title, ...body) => h(".block", h("h2", title), body);

function take(row, step, wanted) {
  const at = row.rest.findIndex(question => question.step === step && question.status !== "alone" && wanted(question));
  return at < 0 ? null : row.rest.splice(at, 1)[0];
}

function takeAll(row, wanted) {
  const taken = row.rest.filter(question => question.status !== "alone" && wanted(question));
  row.rest = row.rest.filter(question => !taken.includes(question));
  return taken;
}

const promptOf = (row, step) => row.run.prompts.find(prompt => prompt.step === step);

/** The steps with one type of answer, in the order in which this row asked them. */
const stepsOf = (row, type) => distinct(row.questions.map(question => question.step)).filter(step => promptOf(row, step).answer.type === type);

/** The name of the list that the system wrote. */
const captionsField = row => row.run.manifest.declared.candidate.find(name => Array.isArray(row.fields.get(name)));

/** How each score follows from the verdicts, or why there is none. Metrics with the same sentence share a line. */
function explanations(scores) {
  const lines = [...groupBy(scores.filter(score => score[5]), score => score[5])];
  return lines.length > 0 && h("ul.how", lines.map(([text, own]) => h("li", h("b", own.map(([metric]) => metric).join(", ")), " ", text)));
}

function useField(row, name) {
  const value = row.fields.get(name);
  row.fields.delete(name);
  return value;
}

function fieldValue(value) {
  const text = one => (typeof one === "string" ? one : JSON.stringify(one));
  if (value === "") return h("p.hint", "(empty)");
  if (Array.isArray(value) && value.length === 1) return h("p.text", text(value[0]));
  const listed = Array.isArray(value) && value.some(one => typeof one !== "number");
  return listed ? h("ol.text", value.map(one => h("li", text(one)))) : h("p.text", text(value));
}

const fieldBlock = (row, name) => row.fields.has(name) && block(name, fieldValue(useField(row, name)));

const candidateBlocks = (row, kept = () => true) =>
  row.run.manifest.declared.candidate.filter(kept).map(name => fieldBlock(row, name));

/** The row's frames, unless its layout has shown them. */
function strip(row) {
  if (row.framesShown) return null;
  row.framesShown = true;
  const some = row.strip.length < row.frames.length ? `, ${row.strip.length} of ${count(row.frames.length)}` : "";
  return row.frames.length > 0 && block(`Frames${some}`, h(".strip", row.strip.map(n => {
    const figure = picture(row.frames[n], String(n + 1));
    figure.dataset.frame = n;
    return figure;
  })));
}

function overLimit(row) {
  const hidden = row.strip.filter(n => row.frames[n].image === "over-limit").length;
  return hidden > 0 && h("p.hint.over-limit", `This row lacks ${plural(hidden, "frame")}, because a report holds a limited number, to keep its file small. `,
    "To see every frame, make the report again with ", h("code", "--frame-limit all"), ".");
}

function frameMatches(row) {
  if (!captionsField(row) || !row.matches.length || row.matches.some(({frame}) => !row.frames[frame])) return generic(row);
  const captions = useField(row, captionsField(row));
  useField(row, "times");
  row.framesShown = row.matches.length === row.frames.length;
  const match = ({frame: n, pick, status, questions}) => {
    const asked = questions.map(number => row.questions[number]);
    row.rest = row.rest.filter(question => !asked.includes(question));
    const tone = pick === n ? "good" : status === "ok" || status === "tie" ? "bad" : "warn";
    const chosen = pick == null ? `No caption: ${statusWord(status)}` : pick < 0 ? "None of the captions" : captions[pick];
    return h(`.match.${tone}`, picture(row.frames[n], `Frame ${n + 1}`), h("div",
      h(".line", badge(pick === n ? "✓ right" : status === "ok" ? "✗ wrong" : status === "tie" ? "✗ no majority" : status, tone),
        asked.map((question, turn) => votesButton(row, question, asked.length > 1 ? `order ${turn + 1}` : ""))),
      pick === n ? facts([["Written for this frame, and chosen", captions[n]]])
        : facts([[pick >= 0 && pick != null ? `Chosen: the caption of frame ${pick + 1}` : "Chosen", chosen], ["Written for this frame", captions[n]]]),
      asked.length === 1 && reasonOf(asked[0])));
  };
  return block("Each frame, and the caption it was given", row.matches.map(match));
}

function captionPairs(row) {
  const [name] = stepsOf(row, "choice");
  const asked = (_, n) => row.rest.some(q => q.step === name && q.tags.frame === n && q.status !== "alone");
  if (!captionsField(row) || !row.fields.get("progress")?.every?.(asked)) return generic(row);
  const [captions, labels] = [useField(row, captionsField(row)), useField(row, "progress")];
  const step = (label, n) => {
    const question = take(row, name, one => one.tags.frame === n);
    const truth = label ? "progress" : "no-progress";
    const tone = question.value === truth ? "good" : ["ok", "tie"].includes(question.status) ? "bad" : "warn";
    return h(`.step.${tone}`, h(".line",
      badge({good: "✓ ", bad: "✗ ", warn: ""}[tone] + (question.value ?? statusWord(question.status)), tone),
      h("small", `The label is ${truth}`), votesButton(row, question)), reasonOf(question));
  };
  return [fieldBlock(row, "action"), block("Does the action advance?", captions.map((caption, n) =>
    [h("p.caption", h("b", n + 1), caption), n < labels.length && step(labels[n], n)]))];
}

/** `support` is null where the text to check against is empty, which supports nothing. */
function factLine(row, text, support, kind, others = []) {
  const tone = !support || support.value === false ? "bad" : support.value ? "good" : "warn";
  return h(`.fact.${tone}`,
    badge({good: "✓ supported", bad: "✗ not supported", warn: statusWord(support?.status)}[tone], tone),
    h("div", h("p", text, " ", kind), reasonOf(support),
      others.length > 0 && h(".line", [...others, support].map(question => question && votesButton(row, question, question.step)))),
    others.length === 0 && votesButton(row, support));
}

const SIDES = [
  ["precision", "Precision: the candidate's facts", "A repeated fact is listed once. Its repeats count as not supported."],
  ["recall", "Recall: the references' facts"],
];

/** Yes-or-no questions on claims. If all have a `side`, each side has its own list. */
function claims(row) {
  const steps = stepsOf(row, "bool");
  const asked = takeAll(row, question => steps.includes(question.step));
  const sided = asked.every(question => SIDES.some(([name]) => question.tags.side === name));
  const side = ([name, title, hint]) => {
    const own = asked.filter(question => !name || question.tags.side === name);
    return own.length > 0 && block(title, hint && h("p.hint", hint), own.map(q => factLine(row, name ? q.label : q.subject, q)));
  };
  return [
    candidateBlocks(row, name => !Array.isArray(row.fields.get(name))),
    sided ? SIDES.map(side) : [fieldBlock(row, "references"), side(["", "Claims, against the references"])],
  ];
}

/** Each fact is asked whether the transcript gives it, then for its kind if not, then whether the candidate has it. */
function factKinds(row) {
  const [[heardStep, supportStep], [kindStep]] = [stepsOf(row, "bool"), stepsOf(row, "choice")];
  const fact = heard => {
    const same = question => question.about === heard.about;
    const classed = take(row, kindStep, same);
    const decided = heard.value === true ? {status: "ok", value: "textual"} : classed ?? heard;
    const kind = decided.status === "ok" ? badge(decided.value, decided.value === "visual" ? "visual" : "textual") : badge(`kind: ${statusWord(decided.status)}`, "warn");
    return factLine(row, heard.about, take(row, supportStep, same), kind, [heard, classed]);
  };
  const listed = takeAll(row, question => question.step === heardStep).map(fact);
  return [candidateBlocks(row), listed.length > 0 && block("The reference's facts, against the candidate", listed)];
}

/** A scale, by judge: a line for each vote, and a column for each dimension. */
function scale(row, question, {dimensions, min, max}, description) {
  const lines = question.votes.map(vote => ({...vote, name: voter(row.run, vote)}));
  if (lines.length > 1 && question.status !== "alone") lines.push({...question, name: h("b", "Panel (median)")});
  const cell = name => line => {
    const value = dimensions ? line.value?.[name] : line.value;
    if (value == null) return "–";
    return h("span.heat", {style: {"--share": `${5 + (45 * (value - min)) / (max - min)}%`}}, brief(value));
  };
  return h(".block", h("h2.line", `${[question.step, question.subject].filter(Boolean).join(": ")}, from ${min} to ${max}`, votesButton(row, question)),
    description && h("p.hint", description),
    table(lines, [
      ["Judge", line => [line.name, " ", line.status !== "ok" && outcome(line)], "tight"],
      ...(dimensions ?? ["Score"]).map(name => [name, cell(name), "mid"]),
      ["Reason", line => line.status === "ok" && line.reason, "soft"],
    ]));
}

function grounded(row, {metric, words}) {
  const [low, high] = extent(words.map(word => word.similarity).filter(value => value != null));
  const point = frame => event => {
    for (const figure of event.target.closest(".detail").querySelectorAll("[data-frame]")) {
      figure.classList.toggle("lit", figure.dataset.frame === String(frame));
    }
  };
  const word = ({word: text, frame, similarity}) => (similarity == null ? h("span.word", text) : h("span.word", {
    title: `similarity ${number(similarity)}${frame == null ? "" : `, with frame ${frame + 1}`}`,
    style: {"--share": `${high > low ? (55 * (similarity - low)) / (high - low) : 25}%`},
    tabindex: 0, onmouseenter: point(frame), onfocus: point(frame),
  }, text, frame != null && h("sub", frame + 1)));
  return block(`Grounding of each word: ${metric}`, h("p.words", words.map(one => [word(one), " "])), low <= high && h("p.hint",
    `Shaded from this row's lowest similarity, ${number(low)}, to its highest, ${number(high)}.`,
    words.some(one => one.frame != null) && " The small number is the word's nearest frame."));
}

function generic(row) {
  const paired = pairBlocks(row);
  const asked = [...row.fields].filter(([, value]) => value && row.rest.some(question => question.about === value));
  return [
    asked.map(([name]) => fieldBlock(row, name)),
    paired.length > 0 ? [fieldBlock(row, "references"), paired] : [candidateBlocks(row), fieldBlock(row, "references")],
    strip(row), row.grounding.map(one => grounded(row, one)),
  ];
}

const LAYOUTS = new Map(Object.entries({claims, "fact-kinds": factKinds, "frame-matches": frameMatches, "caption-pairs": captionPairs}));

function evidence(row) {
  const layout = (row.questions.length > 0 && LAYOUTS.get(row.run.manifest.declared.layout)) || generic;
  return [overLimit(row), layout(row), strip(row), stepBlocks(row), [...row.fields.keys()].map(name => fieldBlock(row, name))];
}
