// Reliability: agreement among judges and with people, distributions, and what moved between two runs.

const SECTIONS = [
  ["agreement", "Agreement between judges", "1 is perfect agreement. For alpha and the kappas, 0 is chance."],
  ["human", "Judge against people", "On the rows or questions that both rated."],
  ["people", "Each person against the rest", "The standard that a judge is held to."],
  ["corrected", "Means corrected by the human labels", "Valid only if people rated a random subset."],
  ["preferences", "People's preferences"],
  ["raters", "Each judge"],
  ["position", "Order of the options"],
  ["length", "Length", "The rank correlation of a score with the number of words. On the rated rows, the gap is a judge's figure minus the people's."],
];
const FOLDED = /^(icc|gwet|system|cohen-kappa-|kendall-c)/;  // variants, where a card has many figures
const UNBOUNDED = /icc|alpha|kappa|gwet/;  // with few items these can lie far outside -1 to 1, and would squeeze the rest

/** The rows or questions that a figure is about. */
function measuredOn(run, {about, system, rater}) {
  const metric = metricOf(run, about);
  const only = run.systems.includes(system) ? system : null;
  if (!metric && run.prompts.some(prompt => prompt.step === about)) return link("questions", run, {step: about, only});
  return rowsBehind(run, {system: only, metric, rater: metric && storedRater(run, rater)});
}

function reliability(report, run) {
  const found = run.reliability;
  const sections = groupBy(found.results, result => result.section);
  const swaps = report.pairs.filter(pair => pair.compared !== "systems" && [pair.a, pair.b].includes(run.number));
  const drawn = ([name, title, hint]) => sections.has(name) && section(title, hint,
    name === "length" || name === "raters" ? compact(run, sections.get(name)) : estimateCards(run, sections.get(name)),
    name === "human" && confusion(run, found.confusion),
    name === "raters" && scaleUse(run, found.scale_use));
  const parts = [
    SECTIONS.slice(0, 3).map(drawn),
    disagreements(run),
    differingRows(run),
    betterJudge(run, sections.get("differences")),
    SECTIONS.slice(3, 5).map(drawn),
    !sections.has("human") && section("Judge against people", ["No ratings of these rows were given. Collect some with ",
      h("code", "framejury rate"), ", and add them with ", h("code", "--human"), "."]),
    swaps.map(pair => swap(report, pair, run)),
    distributions(run),
    SECTIONS.slice(5).map(drawn),
  ].flat(Infinity).filter(Boolean);
  return h(".page",
    h("nav.jumps", parts.map(part => h("button", {onclick: () => part.scrollIntoView()}, part.firstChild.textContent))),
    found.notes.length > 0 && h(".card.lead", h("h3", "In short"), notes(found.notes)),
    warnings(found.warnings),
    parts);
}

const estimate = (run, result) => (result.value == null
  ? h("small", `undefined: ${result.reason}`)
  : [to(measuredOn(run, result), number(result.value)), " ", h("small", span(result.ci_low, result.ci_high) || result.reason)]);

/** One card for each thing measured. Figures that are undefined for one reason share a line. */
function estimateCards(run, results) {
  const title = r => distinct([r.about, r.against && r.against !== r.about && `against ${r.against}`, r.among && `among ${r.among}`, r.rater]).filter(Boolean);
  const label = result => [result.system, result.metric].filter(Boolean).join(": ");
  const plotted = results.filter(result => result.value != null)
    .flatMap(result => ends([result]).map(end => (UNBOUNDED.test(result.metric) ? Math.min(1, Math.max(end, -1)) : end)));
  const axis = axisFor([...(results[0]?.section === "corrected" ? [] : [0, 1]), ...plotted]);
  const forest = own => {
    const sizes = distinct(extent(own.map(result => result.n))).filter(Number.isFinite).map(count).join(" to ");
    return h(".forest.wide", own.map(result => [
      h("span.name", {title: label(result) + (result.n == null ? "" : `, on ${plural(result.n, "item")}`)}, label(result)),
      interval(axis, result, {zero: true, href: measuredOn(run, result)}),
      h("span.num", to(measuredOn(run, result), number(result.value))),
      h("small.num.ends", span(result.ci_low, result.ci_high)),
    ]), h("span"), tickLabels(axis), h("span"), h("small.num.ends", sizes && `n = ${sizes}`));
  };
  const card = own => {
    const [name, ...rest] = title(own[0]);
    const defined = own.filter(result => result.value != null);
    const folded = defined.length > 6 ? defined.filter(result => FOLDED.test(result.metric)) : [];
    const absent = groupBy(own.filter(result => result.value == null), result => result.reason);
    return h(".card", h("h3", name, h("small", rest.join(" · "))),
      own[0].no_verdict > 0 && h("p.hint.no-verdict", `No verdict on ${count(own[0].no_verdict)} of those that people rated, because votes failed or tied. `,
        "The figures leave them out, and are too high if they are the hard ones."),
      defined.length > 0 && forest(defined.filter(result => !folded.includes(result))),
      folded.length > 0 && h("details", h("summary", plural(folded.length, "more figure")), forest(folded)),
      intervalHints(defined),
      [...absent].map(([why, list]) => h("p.hint", `Undefined, as ${why}: ${list.map(label).join(", ")}.`)));
  };
  return h(".cards.broad", [...groupBy(results, result => JSON.stringify(title(result))).values()].map(card));
}

/** A row for each rater and thing measured, and a column for each figure. */
function compact(run, results) {
  const rows = [...groupBy(results, result => JSON.stringify([result.about, result.rater])).values()];
  const figure = metric => [metric, own => own.filter(result => result.metric === metric).map(result =>
    h("div", result.against && result.against !== result.about ? h("small", `${result.against}: `) : null, estimate(run, result))), "num"];
  return h(".card.flush", table(rows, [
    ["About", ([first], n) => (rows[n - 1]?.[0].about === first.about ? "" : h("b", first.about)), "tight"],
    ["Judge", ([first]) => first.rater, "tight"],
    ...distinct(results.map(result => result.metric)).map(figure),
  ]));
}

function scaleUse(run, uses) {
  const card = ([about, own]) => {
    const labels = distinct(own.flatMap(use => Object.keys(use.counts))).sort((a, b) => a - b || a.localeCompare(b));
    return h(".card", h("h3", about, h("small", "use of the scale")), h(".histograms", own.map(use =>
      [h("span.name", {title: use.rater}, use.rater), stacked(labels, new Map(Object.entries(use.counts)), measuredOn(run, use))])));
  };
  return h(".cards", [...groupBy(uses, use => use.about)].map(card));
}

function confusion(run, cells) {
  const card = own => {
    const labels = distinct(own.flatMap(cell => [cell.people, cell.judge])).sort();
    const most = extent(own.map(cell => cell.count))[1];
    const cell = said => truth => {
      const n = own.find(one => one.people === truth && one.judge === said)?.count ?? 0;
      return h("a.to.heat", {href: measuredOn(run, own[0]), style: {"--share": `${(45 * n) / most}%`}}, count(n));
    };
    return h(".card.flush", h("h3", own[0].about, h("small", `${own[0].rater} across, people down`)),
      table(labels, [["", label => h("b", label)], ...labels.map(said => [said, cell(said), "num"])]));
  };
  return h(".cards", [...groupBy(cells, cell => JSON.stringify([cell.about, cell.against, cell.rater])).values()].map(card));
}

function distributions(run) {
  const systems = [...groupBy(run.rows, row => row.system)];
  const card = (metric, n) => {
    const series = systems.map(([system, own]) => [system, own.filter(row => row.values[n] != null)]).map(([system, rows]) => ({
      label: systemTag(run, system),
      tint: colour(run.systems.indexOf(system)),
      values: rows.map(row => row.values[n]),
      href: at => rowLink(run, rows[at], {only: systemOf(run, system), metric: metric.name, order: `Lowest ${metric.name}`}),
    }));
    const scored = sum(series.map(one => one.values.length));
    return h(".card", h("h3", metric.name, h("small", `${plural(scored, "scored row")}`)), scored > 0 && histograms(metric, series));
  };
  return section("Score distributions", "The share of each system's rows at each score.", h(".cards", run.manifest.metrics.map(card)));
}

function swap(report, pair, run) {
  const [a, b] = [report.runs[pair.a], report.runs[pair.b]];
  const title = `From ${a.name} (A) to ${b.name} (B)`;
  if (pair.compared !== "judges") return section(title, null, warnings(pair.warnings));
  const changes = [...Object.entries(pair.signature_differences), ["cost", [pair.total_cost_usd.a, pair.total_cost_usd.b].map(dollars)]];
  const side = (letter, source, flip, votes) => h("div",
    h("a", {href: rowLink(source, flip)}, `${letter}: ${source.name}`),
    votes.map(vote => h("p", h("b", vote.model), " ", vote.status === "ok" ? badge(said(vote.choice ?? vote.value[flip.metric] ?? vote.value)) : badge(vote.status, "bad"), " ", vote.reason)));
  const flipped = flip => h("details.flip",
    h("summary", h("b", flip.id), systemTag(run, flip.system), h("span.soft", flip.metric), h("span.num", `${brief(flip.a)} → ${brief(flip.b)}`)),
    (flip.questions.length ? flip.questions : [{a: [], b: []}]).map(question => [
      question.subject ? h("p.subject", question.subject, question.changed && [" ", badge("verdict changed", "accent")]) : null,
      h(".sides", side("A", a, flip, question.a), side("B", b, flip, question.b)),
    ]));
  const changed = one => h("details.flip",
    h("summary", h("b", one.id), systemTag(run, one.system), h("span.soft", one.subject),
      h("span.change", one.answers.map(([, text]) => text).join(" → "))),
    h(".sides", side("A", a, one, one.a), side("B", b, one, one.b)));
  const answers = pair.changed_answers;
  const listed = pair.flips > pair.flipped.length ? ` The ${count(pair.flipped.length)} largest are here; framejury compare --json lists all.` : "";
  return [
    section(title, "The two runs judged the same texts.",
      warnings(pair.warnings),
      h(".card.flush", table(changes, [["Differs in", ([part]) => h("b", part)], ["A", ([, v]) => v[0] ?? "–"], ["B", ([, v]) => v[1] ?? "–"]])),
      differences(pair.results.filter(result => "p_value" in result), run, test => sideBySide([b, test.system], [a, test.system], test), [a, b]),
      notes(pair.notes),
      estimateCards(run, pair.results.filter(result => !("p_value" in result)))),
    section("Rows that flipped", `${plural(pair.flips, "score")} changed.${listed}`,
      pair.flips > 0 && h(".card.flush", paged(pair.flipped, 20, flipped, 10))),
    answers && section("Answers that changed with the order",
      `The two runs showed the options in different orders, and chose differently on ${plural(answers.total, "question")}.${firstOf(answers)}`,
      answers.total > 0 && [h("a", {href: link("rows", run, {flips: "yes"})}, "Show all their rows"), h(".card.flush", paged(answers.listed, 20, changed, 10))]),
  ];
}
