// The overview: what was run, each system's figures, and the tests between systems.

const SIGNIFICANT = 0.05;
const DIRECTION = {higher: "↑ higher is better", lower: "↓ lower is better", neither: ""};

const shown = (run, results) => results.filter(result => !run.fully_covered.includes(result.metric));
const overall = results => results.filter(result => result.category == null);
const metricOf = (run, name) => run.manifest.metrics.find(metric => metric.name === name)?.name;
/** A judge's own scores can be shown only if the run has stored them. */
const storedRater = (run, rater) => run.summary.results.some(result => result.rater === rater) && rater;
const inCategories = results => results.filter(result => result.category != null);

function overview(report, run) {
  const {manifest, summary, comparison} = run;
  const panel = shown(run, overall(summary.results)).filter(result => !result.rater);
  const metrics = manifest.metrics.filter(metric => !run.fully_covered.includes(metric.name));
  const between = report.pairs.filter(pair => pair.compared === "systems" && [pair.a, pair.b].includes(run.number));
  return h(".page",
    tiles(run, panel),
    (!summary.ok || panel.some(result => result.under_floor)) && h(".alert", "Too many rows or questions failed: coverage is under this run's floor. Read its figures with care."),
    warnings([...run.left_out, ...(summary.warnings ?? [])]),
    panel.length > 0 && section("Scores", `With 95% intervals. Bold marks the best value${panel.some(r => r.test_set) ? " on the ids that the systems share" : ""}, whether or not it is significant.`,
      h(".card.flush", scoreboard(run, panel)),
      h(metrics.length === 3 && run.systems.every(name => name.length < 12) ? ".cards" : ".cards.broad", metrics.map(metric => metricCard(run, metric, panel))),
      intervalHints(panel),
      run.fully_covered.map(name => h("p.hint", `${name} is 1 throughout.`))),
    byCategory(run),
    byJudge(run),
    comparison
      ? systemTests("Differences between systems", comparison, run)
      : section("Differences between systems", "This run has one system, so there is nothing to test within it."),
    report.robustness.filter(found => found.runs.includes(run.number)).map(found => robustness(report, found, run)),
    between.map(pair => systemTests(`${report.runs[pair.b].name} against ${report.runs[pair.a].name}`, pair, run, [pair.a, pair.b].map(n => report.runs[n]))),
    provenance(run));
}

function tiles(run, panel) {
  const {rules, protocol} = run.manifest;
  const coverage = r => (r.scored + r.failed ? (r.scored - (r.undecided ?? 0)) / (r.scored + r.failed) : 1);
  const [lowest] = panel.toSorted((a, b) => coverage(a) - coverage(b));
  const failed = run.rows.filter(row => row.failed).length;
  const tile = (label, value, note) => h(".tile", h("small", label), h("strong", value), h("small", note));
  return h(".tiles",
    tile("Protocol", protocol, rules?.judges.length ? `${plural(rules.judges.length, run.manifest.kind === "generate" ? "model" : "judge")} × ${plural(rules.samples, "sample")}` : "no judge"),
    tile("Rows", to(link("rows", run), count(run.rows.length)), `${plural(run.systems.length, "system")}, ${plural(new Set(run.rows.map(r => r.id)).size, "id")}`),
    panel.length > 0 && tile("Lowest coverage", to(rowsBehind(run, lowest, {unscored: lowest.failed && "yes", partly: !lowest.failed && lowest.undecided && "yes"}), percent(coverage(lowest))),
      to(failed ? link("rows", run, {failed: "yes"}) : null, `${plural(failed, "row")} with a failure`)),
    rules?.judges.length > 0 && tile("Cost", dollars(run.summary.total_cost_usd), `for ${plural(run.calls, "call")}`));
}

function isBest(result, rivals) {
  const ranked = one => (one.under_floor ? null : "on_shared_ids" in one ? one.on_shared_ids : one.value);
  if (ranked(result) == null || result.better === "neither") return false;
  const [low, high] = extent(rivals.map(ranked).filter(value => value != null));
  const tied = (a, b) => Math.abs(a - b) <= 1e-12 * Math.max(Math.abs(a), Math.abs(b));  // by size: BLEU-4 can be 1e-20
  return !tied(low, high) && tied(ranked(result), result.better === "lower" ? low : high);
}

const heading = result => [result.metric, {higher: " ↑", lower: " ↓"}[result.better]];

function scoreCell(run, system, rivals) {
  const own = rivals.find(result => result.system === system);
  return own ? [to(rowsBehind(run, own), h(isBest(own, rivals) ? "b.best" : "span", number(own.value))), h("small", span(own.ci_low, own.ci_high)),
    own.seeds && h("small", `SD ${number(own.sd)} over ${own.seeds} seeds`),
    own.test_set && h("small.bad", `${count(own.ids)} of ${count(own.test_set)} ids`),
    own.under_floor && own.value != null && h("small.bad", to(rowsBehind(run, own, {failed: "yes"}), "low coverage"))] : "–";
}

function scoreboard(run, results) {
  const byMetric = groupBy(results, result => result.metric);
  const column = ([, rivals]) => [heading(rivals[0]), system => scoreCell(run, system, rivals), "num.figure"];
  return table(run.systems, [["System", system => systemTag(run, system)], ...[...byMetric].map(column)]);
}

function metricCard(run, metric, panel) {
  const results = panel.filter(result => result.metric === metric.name);
  const axis = axisFor([metric.low, metric.high, ...ends(results)]);
  const line = result => [
    systemTag(run, result.system),
    interval(axis, result, {tint: colour(run.systems.indexOf(result.system)), href: rowsBehind(run, result)}),
    h("span.num", to(rowsBehind(run, result), number(result.value))),
    h(result.failed ? "small.num.bad" : "small.num", {title: "Rows scored"},
      to(rowsBehind(run, result, {unscored: result.scored < result.total && "yes"}), `${count(result.scored)}/${count(result.total)}`)),
    result.failed + result.undefined + (result.bound_low != null) > 0 && h("small.aside", to(rowsBehind(run, result, result.scored < result.total ? {unscored: "yes"} : {partly: "yes"}), [
      result.failed && `${count(result.failed)} failed`,
      result.undefined && `${count(result.undefined)} undefined`,
      result.bound_low != null && `could be ${span(result.bound_low, result.bound_high)}`,
    ].filter(Boolean).join(" · "))),
  ];
  return h(".card", h("h3", metric.name, h("small", DIRECTION[metric.better])),
    h(".forest", results.map(line), h("span"), tickLabels(axis), h("span"), h("small.num", "scored")));
}

function byCategory(run) {
  const results = shown(run, inCategories(run.summary.results)).filter(result => !result.rater);
  const lines = [...groupBy(results, result => result.category)].flatMap(([category, own]) =>
    [...groupBy(own, result => result.system)].map(([system, figures]) => ({category, system, figures, own})));
  const column = ([name, [first]]) =>
    [heading(first), line => scoreCell(run, line.system, line.own.filter(result => result.metric === name)), "num.figure"];
  const failures = most => most.failed > 0 && to(rowsBehind(run, most, {unscored: "yes", failed: "yes"}), count(most.failed));
  return lines.length > 0 && section("Scores by category", "Each figure rests on its category's rows alone.",
    h(".card.flush", table(lines, [
      ["Category", (line, n) => (lines[n - 1]?.category === line.category ? "" : h("b", line.category)), "tight"],
      ["System", line => systemTag(run, line.system)],
      ...[...groupBy(results, result => result.metric)].map(column),
      ["Failed", line => failures(line.figures.toSorted((a, b) => b.failed - a.failed)[0]), "num.bad"],
    ])));
}

function byJudge(run) {
  const judges = groupBy(shown(run, overall(run.summary.results)).filter(result => result.rater), result => result.rater);
  return judges.size > 0 && section("Each judge alone", null,
    [...judges].map(([judge, results]) => h(".card.flush", h("h3", judge), scoreboard(run, results))));
}

/** Paired differences over all rows, and then within each category. `runs` are A and B, where each system meets itself. */
function differences(tests, run, href, runs) {
  const within = inCategories(tests);
  return [
    differenceTable(overall(tests), run, href, runs),
    within.length > 0 && [h("p.hint", "By category. Each is corrected on its own."), differenceTable(within, run, href, runs)],
  ];
}

const repeats = (tests, n, ...keys) => n > 0 && keys.every(key => tests[n - 1][key] === tests[n][key]);

/** The interval and the p of each test. Each metric has an axis of its own, centred on zero. */
function testColumns(tests, href, unit = "Rows") {
  const axes = new Map([...groupBy(tests, test => test.metric)].map(([metric, own]) =>
    [metric, axisFor([0, ...ends(own).flatMap(end => (end == null ? [] : [end, -end]))])]));
  const clear = test => test.p_holm != null && test.p_holm < SIGNIFICANT;
  return [
    ["", test => interval(axes.get(test.metric), test, {zero: true, href: href(test), tint: clear(test) ? "var(--accent)" : "var(--faint)"}), "plot"],
    ["95% interval", test => (test.reason && test.ci_low == null ? h("small.why", test.reason) : span(test.ci_low, test.ci_high)), "num.soft"],
    [unit, test => count(test.n), "num.soft"],
    ["p", test => pValue(test.p_value), "num.soft"],
    ["p Holm", test => (clear(test) ? badge(`${pValue(test.p_holm)} *`, "accent") : pValue(test.p_holm)), "num"],
  ];
}

function differenceTable(tests, run, href, runs) {
  return h(".card.flush", table(tests, [
    ["Category", (test, n) => (test.category == null || repeats(tests, n, "category") ? "" : h("b", test.category)), "tight"],
    ["Metric", (test, n) => (repeats(tests, n, "category", "metric") ? "" : h("b", test.metric)), "tight"],
    runs ? ["System", test => systemTag(run, test.system)]
      : ["Systems", test => minus(systemTag(run, test.system), systemTag(run, test.baseline))],
    runs && [runs[0].name, test => to(rowsBehind(runs[0], test), number(test.a)), "num"],
    runs && [runs[1].name, test => to(rowsBehind(runs[1], test), number(test.b)), "num"],
    [runs ? `${runs[1].name} minus ${runs[0].name}` : "Difference", test => to(href(test), number(test.value)), runs ? "num.wraps" : "num"],
    ...testColumns(tests, href),
  ]));
}

/** `a` and `b` are the runs that hold the systems. A name that both have is marked in the second, as `compare` does. */
function systemTests(title, comparison, run, [a, b] = [run, run]) {
  const sides = new Map([...b.systems.flatMap(name => [name, `${name} (B)`].map(label => [label, [b, name]])), ...a.systems.map(name => [name, [a, name]])]);
  const href = test => sideBySide(sides.get(test.system), sides.get(test.baseline), test);
  const rates = groupBy(comparison.results.filter(result => result.metric.endsWith("-rate") && "about" in result), r => r.about);
  const rate = (results, name, system) => {
    const {value, ci_low: low, ci_high: high, about} = results.find(result => result.metric === name && result.system === system);
    const [own, stored] = sides.get(system);
    return h("a.to.meter", {href: rowsBehind(own, {system: stored, metric: metricOf(own, about)}), title: low == null ? null : `95% interval: ${percent(low)} to ${percent(high)}`},
      h("span", h(`i.${name}`, {style: {width: `${100 * value}%`}})), percent(value));
  };
  const card = ([about, results]) => h(".card", h("h3", about, h("small", plural(results[0].n, "id"))),
    h(".rates", h("span"), h("small", "Best"), h("small", "Worst"), distinct(results.map(result => result.system)).map(system =>
      [systemTag(run, system), rate(results, "best-rate", system), rate(results, "worst-rate", system)])));
  return [
    section(title, `A difference is the first system's score minus the second's. The tests are paired permutations over groups${Object.keys(run.manifest.seeds).length ? ", and count the variation between seeds too" : ""}. * marks a Holm-corrected p under ${SIGNIFICANT}.`,
      warnings(comparison.warnings),
      differences(comparison.results.filter(result => "p_value" in result && !comparison.fully_covered.includes(result.metric)), run, href),
      notes(comparison.notes)),
    rates.size > 0 && section("Best and worst", "How often a system comes first and last on an id. Ties split the credit.",
      h(".cards", [...rates].map(card))),
  ];
}

const VERDICTS = {holds: ["holds", "good"], depends: ["depends", "warn"], "no-difference": ["not found"]};

function robustness(report, found, run) {
  const tests = found.results;
  const href = (test, condition) => {
    const [n, judge] = found.origins[found.conditions.indexOf(condition)] ?? [run.number];
    const own = report.runs[n];
    return sideBySide([own, test.system], [own, test.baseline], {metric: metricOf(own, test.metric), rater: storedRater(own, judge)});
  };
  const tally = Object.entries(VERDICTS).map(([verdict, [words]]) => `${words}: ${count(tests.filter(test => test.verdict === verdict).length)}`);
  const failure = (test, name) => h("div", name, h("small", " ", to(href(test, name), number(test.conditions[name].value)),
    test.reversed_under.includes(name) && ", reversed"));
  return section("Does the result hold?",
    `A difference holds if every condition finds it, in one direction (${tally.join(", ")}). The conditions are ${found.conditions.join(", ")}.`,
    warnings(found.warnings),
    h(".card.flush.robustness", table(tests, [
      ["Metric", (test, n) => (repeats(tests, n, "metric") ? "" : h("b", heading(test))), "tight"],
      ["Systems", test => minus(systemTag(run, test.system), systemTag(run, test.baseline))],
      ["Mean difference", test => to(href(test), number(test.value)), "num"],
      ["p Holm", test => pValue(test.p_holm), "num.soft"],
      ["Verdict", test => badge(...VERDICTS[test.verdict])],
      ["Fails under", test => test.verdict === "depends" && test.fails_under.map(name => failure(test, name))],
      ["At equal length", test => (test.length_reason ? h("small.why", test.length_reason)
        : [to(href(test), number(test.length_controlled)), " ", h("small", span(test.length_controlled_low, test.length_controlled_high))]), "num"],
    ])),
    notes(found.notes));
}

function provenance({manifest}) {
  const {rules, served, replies_dated: dated} = manifest;
  const model = judge => {
    const answered = new Map(Object.entries(served)).get(judgeName(judge));
    return h("div", judgeName(judge), h("small", answered ? ` served as ${answered.join(", ")}` : " (no model was named in a reply)"));
  };
  const copy = h("button", {onclick: () => {
    getSelection().selectAllChildren(signature);
    navigator.clipboard?.writeText(manifest.signature).then(() => (copy.textContent = "Copied"), () => {});
  }}, "Copy");
  const signature = h("code", manifest.signature);
  return section("How it was made", "Scores are comparable only between runs that share the signature.", h(".card",
    h(".signature", signature, copy),
    facts([
      rules?.judges.length > 0 && [manifest.kind === "generate" ? "Models" : "Judges", rules.judges.map(model)],
      rules?.decomposer && manifest.facts.judging?.decomposer && ["Decomposer", model(rules.decomposer)],
      dated && ["Replies dated", distinct(dated.map(date => date.slice(0, 10))).join(" to ")],
      ["Finished", manifest.finished],
      ["Versions", Object.entries(manifest.versions).map(pair => pair.join(" ")).join(", ")],
    ])));
}
