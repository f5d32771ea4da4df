// One row's evidence, laid out for its protocol. A layout takes the questions that it shows from `row.rest`.

const block = (title, ...body) => h(".block", h("h2", title), body);

function take(row, step, subject) {
  const at = row.rest.findIndex(q => q.step === step && q.status !== "alone" && (subject == null || q.subject === subject));
  return at < 0 ? null : row.rest.splice(at, 1)[0];
}

function takeAll(row, step, prefix = "") {
  const taken = row.rest.filter(q => q.step === step && q.status !== "alone" && q.subject.startsWith(prefix));
  row.rest = row.rest.filter(question => !taken.includes(question));
  return taken;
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

function strip(row) {
  const some = row.strip.length < row.frames.length ? `, ${row.strip.length} of ${count(row.frames.length)}` : "";
  return row.frames.length > 0 && block(`Frames${some}`, h(".strip", row.strip.map(n => {
    const figure = picture(row.frames[n], String(n + 1));
    figure.dataset.frame = n;
    return figure;
  })));
}

function captionMatching(row) {
  if (!row.matches.length) return generic(row);
  const captions = useField(row, "captions");
  useField(row, "times");
  const match = ({pick, status, questions}, n) => {
    const asked = questions.map(number => row.questions[number]);
    row.rest = row.rest.filter(question => !asked.includes(question));
    const tone = pick === n ? "good" : status === "ok" || status === "tie" ? "bad" : "warn";
    const chosen = pick == null ? `No caption: ${status}` : pick < 0 ? "None of the captions" : captions[pick];
    return h(`.match.${tone}`, picture(row.frames[n], `Frame ${n + 1}`), h("div",
      h(".line", badge(pick === n ? "✓ right" : status === "ok" ? "✗ wrong" : status === "tie" ? "✗ tie" : status, tone),
        asked.map((question, turn) => votesButton(row, question, asked.length > 1 ? `order ${turn + 1}` : ""))),
      pick === n ? facts([["Written for this frame, and chosen", captions[n]]])
        : facts([[pick >= 0 && pick != null ? `Chosen: the caption of frame ${pick + 1}` : "Chosen", chosen], ["Written for this frame", captions[n]]]),
      asked.length === 1 && reasonOf(asked[0])));
  };
  return block("Each frame, and the caption it was given", row.matches.map(match));
}

function progression(row) {
  const [captions, labels] = [useField(row, "captions"), useField(row, "progress")];
  const step = (label, n) => {
    const question = take(row, "progression", `frames ${n + 1}-${n + 2}`);
    const truth = label ? "progress" : "no-progress";
    const tone = question.value === truth ? "good" : ["ok", "tie"].includes(question.status) ? "bad" : "warn";
    return h(`.step.${tone}`, h(".line",
      badge({good: "✓ ", bad: "✗ ", warn: ""}[tone] + (question.value ?? question.status), tone),
      h("small", `The label is ${truth}`), votesButton(row, question)), reasonOf(question));
  };
  return [fieldBlock(row, "action"), block("Does the action advance?", captions.map((caption, n) =>
    [h("p.caption", h("b", n + 1), caption), n < labels.length && step(labels[n], n)]))];
}

/** `support` is null where the text to check against is empty, which supports nothing. */
function factLine(row, text, support, kind, others = []) {
  const tone = !support || support.value === false ? "bad" : support.value ? "good" : "warn";
  return h(`.fact.${tone}`,
    badge({good: "✓ supported", bad: "✗ not supported", warn: support?.status}[tone], tone),
    h("div", h("p", text, " ", kind), reasonOf(support),
      others.length > 0 && h(".line", [...others, support].map(question => question && votesButton(row, question, question.step)))),
    others.length === 0 && votesButton(row, support));
}

function claims(row, title, prefix = "", hint = null) {
  const asked = takeAll(row, "support", prefix);
  return asked.length > 0 && block(title, hint && h("p.hint", hint), asked.map(q => factLine(row, q.subject.slice(prefix.length), q)));
}

function mfactsum(row) {
  const fact = heard => {
    const classed = take(row, "classify", heard.subject);
    const decided = heard.value === true ? {status: "ok", value: "textual"} : classed ?? heard;
    const kind = decided.status === "ok" ? badge(decided.value, decided.value === "visual" ? "visual" : "textual") : badge(`kind: ${decided.status}`, "warn");
    return factLine(row, heard.subject, take(row, "support", heard.subject), kind, [heard, classed]);
  };
  const listed = takeAll(row, "transcript-check").map(fact);
  return [fieldBlock(row, "candidate"), listed.length > 0 && block("The reference's facts, against the candidate", listed)];
}

const prisma = row => [
  fieldBlock(row, "candidate"),
  claims(row, "Precision: the candidate's facts", "precision: ", "A repeated fact is listed once. Its repeats count as not supported."),
  claims(row, "Recall: the references' facts", "recall: "),
];

const support = row => [fieldBlock(row, "candidate"), fieldBlock(row, "references"), claims(row, "Claims, against the references")];

/** A scale, by judge: a line for each vote, and a column for each dimension. */
function scale(row, question, {dimensions, min, max}) {
  const lines = question.votes.map(vote => ({...vote, name: seat(row.run, vote)}));
  if (lines.length > 1 && question.status !== "alone") lines.push({...question, name: h("b", "Panel (median)")});
  const cell = name => line => {
    if (line.status !== "ok") return "–";
    const value = dimensions ? line.value[name] : line.value;
    return h("span.heat", {style: {"--share": `${5 + (45 * (value - min)) / (max - min)}%`}}, brief(value));
  };
  return h(".block", h("h2.line", `${[question.step, question.subject].filter(Boolean).join(": ")}, from ${min} to ${max}`, votesButton(row, question)),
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
  const answers = new Map(row.run.prompts.map(prompt => [prompt.step, prompt.answer]));
  const scales = row.rest.filter(question => answers.get(question.step).type === "scale");
  row.rest = row.rest.filter(question => !scales.includes(question));
  return [
    strip(row),
    ["candidate", "captions", "claims"].map(name => fieldBlock(row, name)),
    row.grounding.map(one => grounded(row, one)),
    scales.map(question => scale(row, question, answers.get(question.step))),
  ];
}

function otherQuestion(row, question) {
  const open = question.status === "ok" && (Array.isArray(question.value) || String(question.value).length > 24);
  const choice = question.votes.find(vote => vote.value === question.value)?.choice;
  return h(".fact", open ? badge(question.step) : outcome(question), h("div",
    h(open ? "p.soft" : "p", open ? question.subject : [h("b", question.step), " ", question.subject]),
    open ? fieldValue(question.value) : [choice && h("p", choice), reasonOf(question)]), votesButton(row, question));
}

const LAYOUTS = new Map(Object.entries({"caption-matching": captionMatching, progression, mfactsum, prisma, support}));

function evidence(row) {
  const {origin, protocol, rules} = row.run.manifest;
  const own = ((origin === "shipped" && rules && row.questions.length && LAYOUTS.get(protocol)) || generic)(row);
  return [
    own,
    row.rest.length > 0 && block(row.rest.length < row.questions.length ? "Other questions" : "Questions", row.rest.map(q => otherQuestion(row, q))),
    [...row.fields.keys()].map(name => fieldBlock(row, name)),
  ];
}
