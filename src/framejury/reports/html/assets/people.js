// The judges against people: which of them follows people better, and the questions on which they differ.

function betterJudge(run, tests) {
  const href = test => measuredOn(run, test);
  const name = text => h("span.name", text);
  const hint = `A difference is the first judge's agreement with people minus the second's. * marks a Holm-corrected p under ${SIGNIFICANT}. `
    + "A test leaves out what only one of the two has a verdict on.";
  return tests && section("Which judge follows people better?", hint, [...groupBy(tests, test => test.against)].map(([against, own]) =>
    h(".card.flush", against ? h("h3", against) : null, table(own, [
      ["Figure", (test, n) => (repeats(own, n, "metric") ? "" : h("b", test.metric.replace(/-difference$/, ""))), "tight"],
      ["Judges", test => minus(name(test.name_b), name(test.name_a))],
      ["Difference", test => to(href(test), number(test.value)), "num"],
      ...testColumns(own, href, "Rated"),
      own.some(test => test.unpaired) && ["Left out", test => count(test.unpaired), "num"],
    ]))));
}

/** One question, with the people's answers beside the judges'. A lettered option is shown by its text. */
function disagreement(run, one) {
  const options = new Map(Object.entries(one.options ?? {}));
  const answer = value => (value == null ? badge("no verdict", "warn") : options.has(value) ? h("q", options.get(value)) : badge(said(value)));
  const voice = (rater, value, reason) => h("div", h("p", h("span.soft", rater), " ", answer(value)), reason ? h("p.reason", reason) : null);
  return h(".differs",
    h(".line", h("a", {href: rowLink(run, one)}, h("b", one.id)), systemTag(run, one.system), h("small", [one.step, one.field].filter(Boolean).join(" · "))),
    one.subject ? h("p.text", one.subject) : null,
    h(".sides",
      h("div", h("h4", "People"), Object.entries(one.people).map(([rater, value]) => voice(rater, value))),
      h("div", h("h4", one.judges.length > 1 ? ["Panel ", answer(one.panel)] : "Judge"),
        one.judges.map(judge => voice(judge.rater, judge.value, judge.reason)))));
}

function differingRows(run) {
  const rows = run.reliability.differing_rows;
  const score = value => (typeof value === "number" ? brief(value) : value);
  const row = one => h(".differs",
    h(".line", h("a", {href: rowLink(run, one)}, h("b", one.id)), systemTag(run, one.system), h("small", distinct([one.about, one.against]).filter(Boolean).join(" against "))),
    one.text ? h("p.text", one.text) : null,
    h(".sides",
      h("div", h("h4", "People ", badge(score(one.people)))),
      h("div", h("h4", "Judge ", badge(score(one.judge))), one.judges.map(judge => h("div",
        h("p", h("span.soft", judge.rater), " ", judge.value == null ? null : badge(score(judge.value))),
        judge.reason.split("\n").map(line => h("p.reason", line)))))));
  return rows?.length > 0 && section("Rows on which judge and people differ most",
    "The largest gaps come first, measured on the people's scale. They come from both halves, so to improve a prompt use reliability --part tune.",
    h(".card.flush", paged(rows, 20, row, 5)));
}

function disagreements(run) {
  const found = run.reliability.disagreements;
  return found && section("Where judge and people differ",
    `The panel or one of its judges differs from people on ${plural(found.total, "question")}.${firstOf(found)} An id opens its row.`,
    found.total > 0 && h(".card.flush", paged(found.listed, 20, one => disagreement(run, one), 5)));
}
