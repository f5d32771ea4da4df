// One step's questions across all rows, counted by verdict. Each count is a filter.

/** The name and the form of each part of an answer. */
const fieldsOf = answer => answer.fields ?? answer.dimensions?.map(name => [name, {type: "scale"}]) ?? [["", answer]];

/** A verdict as the view counts it: its `name`, its `rank` among the names, and what must be the `same` in two that agree. */
function verdictIn(run, question, field, answer) {
  const value = field ? question.value?.[field] : question.value;
  if (value == null || (!field && question.status !== "ok")) {
    return {name: question.status === "tie" ? "no majority" : question.status, rank: Infinity, tone: "warn"};
  }
  if (["text", "list"].includes(answer.type)) return {name: "written", rank: 0, same: "written", written: value};
  if (answer.type === "scale") {  // weighted scores are hardly ever equal
    const near = Number.isInteger(value * 2) && run.manifest.rules.scoring !== "weighted" ? value : Math.round(value);
    return {name: (run.manifest.rules.scoring === "weighted" ? "about " : "") + brief(near), rank: near, same: near};
  }
  if (question.chosen == null) return {name: said(value), rank: optionsOf(answer).indexOf(value), same: value, tone: toneOf(answer, {status: "ok", value})};
  const byFrame = run.manifest.declared.layout === "frame-matches" && question.tags.frame != null;
  const right = byFrame ? value === question.tags.frame : isRight(question, question.chosen);
  const rank = value < 0 ? 2 : +(right === false);
  return {name: [right ? "right" : "chose one", "wrong", "chose none"][rank], rank, same: right == null ? question.chosen : rank, tone: `option-${rank}`};
}

/** What questions are counted by, besides the verdict: the setting, its title, and a question's values. */
const facetsOf = (run, filter) => [
  !filter.against && ["only", "System", ({row}) => distinct([systemOf(run, row.system), ...(row.system === filter.only ? [row.system] : [])])],
  filter.against && ["theirs", `Verdict for ${filter.against}`, ({theirs}) => distinct(theirs.map(one => one.verdict.name))],
  ["side", "Side", ({tags}) => [tags.side]],
  ["category", "Category", ({row, tags}) => [row.category ?? tags.category]],
  ["tag", "Question's category", ({row, tags}) => [row.category && tags.category]],
].filter(Boolean).map(([name, title, of]) => ({name, title, of: one => of(one).filter(value => value != null).map(value => String(value).trim())}));

/** The questions of `only` on which `against` got another verdict, and a sentence on the rest. */
function differing(run, questions, {only, against}) {
  const [own, theirs] = [only, against].map(system => questions.filter(one => isOf(run, one.row, system)));
  const matches = groupBy(theirs, one => one.match);
  const decided = one => one.verdict.same != null;
  const both = own.filter(decided).map(one => ({...one, theirs: matches.get(one.match)?.filter(decided) ?? []})).filter(one => one.theirs.length > 0);
  const found = both.map(one => ({...one, theirs: one.theirs.filter(other => other.verdict.same !== one.verdict.same)})).filter(one => one.theirs.length > 0);
  return [found, `Of the ${plural(own.length, "question")} of ${only}, ${count(both.length)} have a verdict for ${against} too. They differ on ${count(found.length)}.`];
}

function verdictCounts(run, questions, facets, filter) {
  const verdicts = [...groupBy(questions, one => one.verdict.name).values()].map(([one]) => one.verdict).sort((a, b) => a.rank - b.rank || 0);
  const lines = [{title: "", name: "All", settings: {}, own: questions.filter(one => facets.every(facet => fitsFacet(one, facet, filter)))}];
  for (const facet of facets) {
    const kept = questions.filter(one => facets.every(other => other === facet || fitsFacet(one, other, filter)));
    const groups = groupBy(kept.flatMap(one => facet.of(one).map(value => [value, one])), ([value]) => value);
    const names = facet.name === "only" ? [...groups.keys()] : inOrder([...groups.keys(), filter[facet.name]].filter(Boolean));
    if (names.length < 2 && !filter[facet.name] && facet.name !== "theirs") continue;
    lines.push(...names.map((name, n) => ({title: n ? "" : facet.title, name, settings: {[facet.name]: name}, own: groups.get(name)?.map(([, one]) => one) ?? []})));
  }
  if (facets.some(({name}) => filter[name])) lines[0].name = "Chosen below";
  const cell = verdict => ({own, settings}) => {
    const found = verdict ? own.filter(one => one.verdict.name === verdict).length : own.length;
    const chosen = Object.entries({...settings, verdict}).every(([name, value]) => (filter[name] ?? "") === value);
    return found === 0 ? h("span.heat.soft", "0") : h("a.heat", {
      href: link("questions", run, {...filter, ...settings, verdict}), "aria-current": chosen && "true",
      title: percent(found / own.length), style: {"--share": `${verdict ? (30 * found) / own.length : 0}%`},
    }, count(found));
  };
  return h(".card.flush.counts", table(lines, [
    ["", line => [line.title && h("small", line.title), h("span.name", line.name)]],
    ...verdicts.map(({name, tone}) => [badge(name, tone), cell(name), "mid"]), ["All", cell(""), "mid"],
  ]));
}

const fitsFacet = (question, facet, filter) => !filter[facet.name] || facet.of(question).includes(filter[facet.name]);

function listedQuestion(run, question) {
  const side = ({row, verdict, label, chosen, reason, beside, tags}) => h(`.fact.${verdict.tone ?? ""}`, badge(verdict.name, verdict.tone), h("div",
    h("p", label || row.text.slice(0, 300)), verdict.written != null && fieldValue(verdict.written),
    (chosen != null || beside.length > 0) && facts([["Chosen", chosen], ...beside.map(([name, value]) => [name, [value].flat().join(" · ")])]),
    reason && verdict.written == null && h("p.reason", reason),
    h(".line", h("a", {href: rowLink(run, row)}, row.id), systemTag(run, row.system),
      distinct([tags.side, row.category, tags.category]).map(tag => tag != null && h("small", tag)))));
  return h(".columns.question", [question, ...question.theirs ?? []].map(side));
}

function questionsView(report, run) {
  if (!run.prompts.length) return h(".page", h("p.hint", "This run asked no questions."));
  const closed = run.prompts.find(({answer}) => !["text", "list"].includes(answer.type)) ?? run.prompts[0];
  const [field, body] = [select("field", "Part of the answer", []), h(".block")];
  let [filter, turns] = [{}, 0];
  const controls = filterForm([
    select("step", "Step", run.prompts.map(({step}) => [step, `Step: ${step}`])), field, select("only", "System", systemsOf(run), "All systems"),
    systemsOf(run).length > 1 && select("against", "Differs from", systemsOf(run).map(name => [name, `Differs from ${name}`]), "Not compared"), searchBox("Search the questions"),
  ], (next, name) => {
    const {verdict, theirs, side, tag, category} = filter;
    const kept = {step: {category, field: ""}, field: {side, tag, category}, against: {verdict, side, tag, category}}[name];
    if (name === "only" && [next.against, ""].includes(next.only)) next.against = "";
    if (name === "against" && next.only === next.against) next.only = "";
    goTo(link("questions", run, {...next, ...kept ?? {verdict, theirs, side, tag, category}}), name);
  });

  async function show(given) {
    const turn = ++turns;
    const at = run.prompts.findIndex(({step}) => step === (given.step ?? closed.step));
    if (at < 0) return fill(body, h(".alert", `This run has no step "${given.step}".`));
    const {step, answer, description} = run.prompts[at];
    const [part, form] = fieldsOf(answer).find(([name]) => name === given.field) ?? fieldsOf(answer)[0];
    filter = {...given, step, field: part, only: given.only ?? (given.against && systemsOf(run).find(name => name !== given.against))};
    fill(field, optionsFor(fieldsOf(answer).map(([name]) => name))).hidden = !part;
    controls.show(filter);
    body.setAttribute("aria-busy", "true");
    const stored = await acrossRows(report, run, 2 + at);
    if (turn !== turns) return;
    const all = stored.map(one => ({...one, row: run.rows[one.row], verdict: verdictIn(run, one, part, form)}));
    const [compared, rest] = filter.against ? differing(run, all, filter) : [all];
    const [words, facets] = [wordsOf(filter.search), facetsOf(run, filter)];
    const text = ({row, label, chosen, verdict, beside}) => [row.id, label || row.text, chosen, verdict.written, beside.map(([, value]) => value)].flat(3).join("\n").toLowerCase();
    const searched = compared.filter(one => words.every(word => text(one).includes(word)));
    const found = searched.filter(one => facets.every(facet => fitsFacet(one, facet, filter)) && (!filter.verdict || one.verdict.name === filter.verdict));
    const chosen = [{name: "verdict", title: "Verdict"}, ...facets].filter(({name}) => filter[name]).map(({name, title}) =>
      h("a.badge.accent", {href: link("questions", run, {...filter, [name]: ""}), title: "Remove this filter"}, `${title}: ${filter[name]} ✕`));
    fill(body, description && h("p.hint", description), rest && h("p.rest", rest), h(".counted", verdictCounts(run, searched, facets, filter), h(".block",
      h(".line", h("b.found", {role: "status"}, `${count(found.length)} of ${plural(all.length, "question")}`), chosen),
      paged(found, 50, one => listedQuestion(run, one)))));
    body.removeAttribute("aria-busy");
  }

  return {element: h(".page.questions", controls.element, body), show};
}
