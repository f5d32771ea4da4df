// Two systems side by side, in one run or in two, with the ids sorted by B minus A. As in the tests of a run, A is the baseline.

const COMPARE_ORDERS = [["", "B's worst first"], ["best", "B's best first"], ["largest", "Largest gap first"]];

/** A system's rows by id, and their score. With seeds, that is the mean of those that have one. */
async function sideOf(report, run, system, filter) {
  const [figure, holds] = [await figureOf(report, run, filter), await searchFor(report, run, filter.search)];
  const side = rows => {
    const values = rows.map(figure.of).filter(value => value != null);
    return {run, system, rows, value: values.length > 0 ? sum(values) / values.length : null, found: rows.some(holds), counts: inFigure(rows[0], figure, filter.category)};
  };
  return {figure, ids: new Map([...groupBy(run.rows.filter(row => isOf(run, row, system)), row => row.id)].map(([id, rows]) => [id, side(rows)]))};
}

function compareView(report, run) {
  const shared = other => metricNames(run).filter(name => metricNames(other).includes(name));
  const ids = new Set(run.rows.map(row => row.id));
  const others = report.runs.filter(other => other !== run && shared(other).length > 0 && other.rows.some(row => ids.has(row.id)));
  const runOf = filter => (filter.run_b ? report.runs.find(other => other.name === filter.run_b) : run);
  const [second, metric] = [select("b", "System B", []), select("metric", "Metric", [])];
  const lettered = (letter, of) => systemsOf(of).map(name => [name, `${letter}: ${name}`]);
  const controls = [
    searchBox(), select("a", "System A", lettered("A", run)), second,
    others.length > 0 && select("run_b", "Run of B", others.map(({name}) => [name, `B from ${name}`]), "B from this run"),
    metric, select("order", "Order", COMPARE_ORDERS), figureSelects(run),
  ];

  function complete(given) {
    const filter = {...given, run_b: given.run_b === run.name ? "" : given.run_b};
    if (!given.b && !given.run_b && systemsOf(run).length < 2) filter.run_b = others[0]?.name;
    const other = runOf(filter) ?? run;
    filter.a ||= run.systems.find(name => other !== run || name !== given.b) ?? run.systems[0];
    filter.b ||= systemsOf(other).find(name => (name === filter.a) === (other !== run) && (other !== run || run.systems.includes(name))) ?? other.systems[0];
    filter.metric ||= shared(other)[0];
    for (const [control, options] of [[second, lettered("B", other)], [metric, shared(other)]]) {
      if (control.listedFor !== other) Object.assign(fill(control, optionsFor(options)), {listedFor: other});
    }
    return filter;
  }

  async function find(filter) {
    const other = runOf(filter);
    if (!other) return {found: [], total: `This report has no run "${filter.run_b}".`};
    if (!shared(other).includes(filter.metric)) return {found: [], total: "The two systems do not both have this metric."};
    const [a, b] = [await sideOf(report, run, filter.a, filter), await sideOf(report, other, filter.b, filter)];
    const [{figure}, pairs] = [a, new Map()];
    if (figure.note !== b.figure.note) return {found: [], total: "Only one of the two runs has scores for this category."};
    for (const [id, own] of a.ids) {
      const sides = [own, b.ids.get(id)];
      const gap = sides.every(side => side?.value != null) ? +(sides[1].value - own.value).toFixed(12) : null;
      if (sides[1]) pairs.set(id, {id, sides, figure, gap, gain: gap == null ? null : figure.better === "lower" ? -gap : gap});
    }
    const key = ({gain}) => (gain != null && filter.order === "largest" ? Math.abs(gain) : gain);
    const found = [...pairs.values()].filter(({sides}) => sides[0].counts && sides.some(side => side.found))
      .sort((x, y) => nullsLast(key(x), key(y), filter.order ? -1 : 1));
    const [up, down] = figure.better === "neither" ? ["higher", "lower"] : ["better", "worse"];
    const on = sign => count(found.filter(({gain}) => gain != null && Math.sign(gain) === sign).length);
    const [unscored, alone] = [found.filter(({gain}) => gain == null).length, a.ids.size + b.ids.size - 2 * pairs.size];
    const total = [
      `${plural(found.length, "id")}: B is ${down} on ${on(-1)}, ${up} on ${on(1)} and level on ${on(0)}`,
      unscored > 0 && `A score is missing on ${count(unscored)}`, alone > 0 && `Left out: ${plural(alone, "id")} that only one has`,
      figure.better === "lower" && "Lower is better",
    ].filter(Boolean).join(". ") + (figure.note || ".");
    const entry = pair => [
      h(".line", h("b", pair.id), h("span.num", gapBadge(pair))),
      pair.sides.map((side, n) => h(".said", h("small", "AB"[n]), h("p", side.rows[0].text.slice(0, 300)), h("span.num", brief(side.value)))),
    ];
    return {found, total, entry, named: id => pairs.get(id)};
  }

  const gapBadge = ({gap, gain, figure}) =>
    badge(gap == null ? "no score" : (gap > 0 ? "+" : "") + brief(gap), !gain || figure.better === "neither" ? "" : gain > 0 ? "good" : "bad");

  async function detail(pair) {
    const column = async ({run: own, system, rows, value}, n) => h(".column",
      h(".line.whose", h("b", "AB"[n]), systemTag(own, system), own !== pair.sides[1 - n].run && h("small", own.name),
        h("span.num", h("small", `${pair.figure.title}${rows.length > 1 ? ", mean of the seeds" : ""} `), h("b", brief(value)))),
      (await Promise.all(rows.map(row => loadWithRivals(report, own, row.number)))).map(row =>
        [h("a", {href: rowLink(own, row)}, rows.length > 1 ? `Open the row of ${row.system}` : "Open this row"), scoreChips(row), evidence(row)]));
    return [h(".heading", h("h1", pair.id), h("small", "B minus A"), gapBadge(pair)), h(".pair", await Promise.all(pair.sides.map(column)))];
  }

  const adjust = (next, name) => {
    if (name !== "run_b") return;
    next.b = "";
    if (!shared(runOf(next)).includes(next.metric)) next.metric = "";
  };
  return listAndPane("compare", run, controls, {complete, adjust, find, detail, place: ({id}) => ({id})});
}
