// The questions that no layout took, step by step. All that is known of them is their answers' types and their tags.

const MARKS = ["●", "■", "▲", "◆", "▼"];  // with the colours, for those who cannot tell them apart
const SIDE_HINTS = new Map([
  ["recall", "Recall: is it in the candidate?"],
  ["precision", "Precision: is it in the references?"],
]);

const optionsOf = answer => (answer.type === "bool" ? [true, false] : answer.options ?? []);
/** Null unless the protocol says which option is. */
const isRight = ({tags}, choice) => (tags.right == null ? null : choice === String(tags.right));

/** A colour goes by the option's place. None is green or red, as a prompt does not say which option is the good one. */
function optionAt(answer, verdict) {
  const at = verdict.status === "ok" ? optionsOf(answer).indexOf(verdict.value) : -1;
  return at < 0 ? null : at % MARKS.length;
}

function toneOf(answer, verdict) {
  const at = optionAt(answer, verdict);
  return at != null ? `option-${at}` : ["ok", "alone", "skipped"].includes(verdict.status) ? "" : "warn";
}

function verdictBadge(answer, verdict, before = "", after = "") {
  return h(`span.badge.${toneOf(answer, verdict)}`, {"data-mark": MARKS[optionAt(answer, verdict)]},
    before + (verdict.status === "ok" ? said(verdict.value) : statusWord(verdict.status)) + after);
}

/** [label, answer, verdict] for each field, or for the question itself. */
const partsOf = (answer, question) => (question.fields.length > 0
  ? question.fields.map((field, n) => [`${field.name}: `, answer.fields[n][1], field])
  : [["", answer, question]]);

/** How often each option won, and how many questions have no verdict. */
function tallies(answer, questions) {
  const parts = questions.filter(question => question.status !== "alone").flatMap(question => partsOf(answer, question));
  const lines = [...groupBy(parts, ([label]) => label)].flatMap(([label, own]) => {
    const [[, kind]] = own;
    const verdicts = own.map(part => part[2]);
    const lost = distinct(verdicts.map(verdict => verdict.status)).filter(status => status !== "ok");
    if (!optionsOf(kind).length || own.length < 2) return [];
    return [...optionsOf(kind).map(value => ({status: "ok", value})), ...lost.map(status => ({status, value: null}))].map(one =>
      verdictBadge(kind, one, label, ` ${count(verdicts.filter(({status, value}) => status === one.status && value === one.value).length)}`));
  });
  return lines.length > 0 && h(".line.tallies", lines);
}

/** `beside` has [title, text] for what belongs to this question. */
function questionLine(row, question, text = question.subject, beside = [], after = "") {
  const {answer} = promptOf(row, question.step);
  const open = question.status === "ok" && ["list", "text"].includes(answer.type);
  const choice = question.votes.find(vote => vote.value === question.value)?.choice;
  const parts = partsOf(answer, question);
  // A pick's letter is that of the order shown, and would mislead beside the row's own letters.
  const right = isRight(question, choice);
  const picked = choice && (beside.length > 0 || right != null);
  const badges = picked ? [right == null ? badge("chosen") : right ? badge("right", "good") : badge("not right", "bad")] : parts.map(([label, kind, verdict]) => verdictBadge(kind, verdict, label, after));
  return h(`.fact.${picked ? "" : toneOf(parts[0][1], parts[0][2])}`,
    open ? badge("written") : badges.length > 1 ? h(".verdicts", badges) : badges,
    h("div", (text || question.order) && h(open ? "p.soft" : "p", withOrder(question, text)), (picked || beside.length > 0) && facts([picked ? ["Chosen", choice] : null, ...beside]),
      open ? fieldValue(question.value) : [!picked && choice && h("p", choice), reasonOf(question)]),
    votesButton(row, question));
}

/** A text that a model wrote moves beside the next closed question with its subject: an answer, beside its grade. */
function writtenFor(row) {
  const [waiting, found] = [new Map(), new Map()];
  for (const question of row.rest.filter(one => one.subject && one.status !== "alone")) {
    const {type} = promptOf(row, question.step).answer;
    const texts = waiting.get(question.subject) ?? [];
    if (type === "text" && question.status === "ok") waiting.set(question.subject, [...texts, question]);
    else if (type !== "text" && type !== "list" && texts.length > 0) found.set(question, texts.shift());
  }
  const moved = new Set(found.values());
  row.rest = row.rest.filter(question => !moved.has(question));
  return found;
}

/** Where a step's questions are about the entries of a list, the same entry of each list that runs in step with it. */
function entriesFor(row) {
  const found = new Map();
  for (const [name, others] of Object.entries(row.run.lists_in_step)) {
    const entries = row.fields.get(name);
    if (!Array.isArray(entries) || !others.length) continue;
    const shown = new Set();
    for (const asked of groupBy(row.rest.filter(one => one.status !== "alone"), one => one.step).values()) {
      for (const same of groupBy(asked, one => `${one.order} ${one.about}`).values()) {
        const places = [...entries.keys()].filter(n => entries[n] === same[0].about);
        if (places.length !== same.length) continue;  // which of a repeated entry was asked is not known
        same.forEach((question, n) => {
          found.set(question, others.map(other => [`Given in ${other}`, [row.fields.get(other)[places[n]]].flat().join(" · ")]));
          shown.add(places[n]);
        });
      }
    }
    if (shown.size === entries.length) for (const used of [name, ...others]) row.fields.delete(used);
  }
  return found;
}

/** A scale that is asked once is a table of its votes. Questions that all have a `side` are shown side by side. */
function stepBlocks(row) {
  const [entries, written] = [entriesFor(row), writtenFor(row)];
  const beside = question => [
    ...[written.get(question)].filter(Boolean).map(one => [`Written in ${one.step}`, [one.value, " ", votesButton(row, one, "reply")]]),
    ...entries.get(question) ?? [],
  ];
  return [...groupBy(row.rest, question => question.step)].map(([step, asked]) => {
    const {answer, description} = promptOf(row, step);
    if (answer.type === "scale" && (asked.length === 1 || answer.dimensions) && asked.every(one => !beside(one).length)) {
      return asked.map(question => scale(row, question, answer, description));
    }
    const lines = (own, text) => [tallies(answer, own), own.map(question => questionLine(row, question, question[text], beside(question)))];
    const sided = asked.every(question => SIDE_HINTS.has(question.tags.side));
    const side = ([name, own]) => h(".side", h("h3", SIDE_HINTS.get(name)), lines(own, "label"));
    return block(step, description && h("p.hint", description),
      sided ? h(".columns", [...groupBy(asked, question => question.tags.side)].map(side)) : lines(asked, "subject"));
  });
}

const against = other => question => question.tags.opponent === other.system;

function gameResult(won) {
  const [word, tone] = won === 0.5 ? ["draw", ""] : won > 0.5 ? ["win", "good"] : ["loss", "bad"];
  return badge(`${[0, 0.5, 1].includes(won) ? word : `partial ${word}`}: ${brief(won)}`, tone);
}

/** For each system that this row met, the result, both texts and the questions on them. Each was asked on the row that it showed first. */
function pairBlocks(row) {
  const games = new Map(row.scores.find(([, rater, , , , , played]) => !rater && played)?.[6]);
  const met = row.rivals.map(other => {
    const asked = [[row, other], [other, row]].flatMap(([first, second]) =>
      first.questions.filter(against(second)).map(question => [first, second, question]));
    row.rest = row.rest.filter(question => !against(other)(question));
    const line = ([first, second, question]) => {
      const named = new Map([["first", first], ["second", second]]).get(question.value);
      return questionLine(first, question, `${first.system} first, ${second.system} second`, [], named ? `: ${named.system}` : "");
    };
    const written = one => row.run.rows[one.number].text;
    const text = one => h(".side", h("h3", systemTag(row.run, one.system)), fieldValue(written(one)));
    const [ours, theirs] = [row, other].map(one => written(one).trim());
    const cause = !ours && !theirs ? "Both texts are empty. " : !ours || !theirs ? "One text is empty. " : ours === theirs ? "The texts are identical. " : "";
    return (asked.length > 0 || games.has(other.system)) && h(".block.game",
      h("h2.line", `Against ${other.system}`, games.has(other.system) ? gameResult(games.get(other.system)) : games.size > 0 && badge("no result", "warn")),
      h(".columns", text(row), text(other)), asked.map(line), asked.length === 0 && cause && h("p.hint", `${cause}No judge compared them.`));
  }).filter(Boolean);
  if (met.length > 0) for (const name of row.run.manifest.declared.candidate) row.fields.delete(name);
  return met;
}
