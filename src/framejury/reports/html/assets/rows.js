// The rows: a list to search and filter, beside the evidence of the one that is open.

const MAX_UNFOLDED = 2000;  // a link to a row further down opens it, but does not draw the list that far

async function loadRow(report, run, number) {
  const {rows, calls, lines} = await blockOf(run, Math.floor(number / report.block));
  const row = rows[number % report.block];
  const text = numbers => numbers.map(n => lines[n]).join("\n");
  const titled = name => (name === "@category" ? "breakdown category" : name);
  const fields = new Map(row.fields.map(([name, field]) => [titled(name), field.lines ? text(field.lines) : field.value]));
  return {...run.rows[number], ...row, run, number, text, fields, calls: new Map(Object.entries(calls)), rest: [...row.questions]};
}

function scoreChips(row) {
  const chip = ([metric, , value, status]) => h(".chip", h("small", metric),
    status === "ok" ? h("b", brief(value)) : badge(statusWord(status), ["undefined", "skipped"].includes(status) ? "" : "warn"));
  return [...groupBy(row.scores, score => score[1])].map(([rater, scores]) => [rater && h("small", `${rater} alone`), h(".chips", scores.map(chip)), explanations(scores)]);
}

const rivalsOf = row => row.run.rows.filter(other => other.id === row.id);

async function loadWithRivals(report, run, number) {
  const row = await loadRow(report, run, number);
  row.rivals = await Promise.all(rivalsOf(row).filter(other => other.number !== number).map(other => loadRow(report, run, other.number)));
  return row;
}

function orderFlips(row) {
  const flip = ({subject, answers}) => h(".flipped", subject ? h("b", subject) : null, facts(answers));
  return row.flips && block("Answers that changed with the order of the options", row.flips.map(flip));
}

function detail(row, filter) {
  const {run} = row;
  return [
    h(".heading", h("h1", row.id), row.group !== row.id && h("small", `group ${row.group}`),
      distinct(row.scores.flatMap(score => score[4])).map(flag => badge(flag)),
      h("nav.segments", {"aria-label": "Systems on this id"}, rivalsOf(row).map(other =>
        h("a", {href: rowLink(run, other, filter), "aria-current": other.number === row.number && "true"}, systemTag(run, other.system))))),
    scoreChips(row),
    orderFlips(row),
    evidence(row),
  ];
}

/** A row in the list, with its score in the `figure` that the filter names, or else in its first metric. */
function entry(run, row, figure) {
  const {metrics} = run.manifest;
  const first = metrics.findIndex((one, n) => one.level === (row.level ?? "") && (n === 0 || one.level));
  const {title, of} = figure.named ? figure : figure.at(Math.max(first, 0));
  const marks = [
    distinct([row.failed, row.unscored]).filter(Boolean).map(status => badge(status, status === row.failed ? "warn" : "")),
    row.partly && badge("partly scored", "warn"),
    row.split && badge("judges disagree", "visual"), row.flips && badge("changed with order", "textual"),
  ].flat().filter(Boolean);
  return [
    h(".line", h(".line", h("b", row.id), systemTag(run, row.system)), of(row) != null && h("span.num", h("small", `${title} `), brief(of(row)))),
    h("p", row.text.slice(0, 300)),
    marks.length > 0 && h(".line", marks),
  ];
}

function rowsView(report, run) {
  const toggle = ([name, label]) => {
    const rows = run.rows.filter(row => row[name]).length;
    return (rows > 0 || !["flips", "partly"].includes(name)) && h("label.toggle", h("input", {type: "checkbox", name, value: "yes"}), label, h("small", count(rows)));
  };
  const controls = [
    searchBox(), select("only", "System", systemsOf(run), "All systems"), select("order", "Order", [...ordersOf(run).keys()], "Run order"),
    select("metric", "Metric", metricNames(run), "First metric"), figureSelects(run), h(".toggles", TOGGLES.map(toggle)),
  ];
  return listAndPane("rows", run, controls, {
    /** The list shows the metric that it is sorted by. */
    adjust(next, name) {
      if (name === "metric" && next.order) next.order = `${next.order.split(" ")[0]} ${next.metric || metricNames(run)[0]}`;
      if (name === "order" && next.order && next.metric) next.metric = metricNames(run)[ordersOf(run).get(next.order)[0]];
    },
    async find(filter) {
      const figure = await figureOf(report, run, filter);
      const found = await matching(report, run, filter, figure);
      const named = (id, system) => run.rows.find(row => row.id === id && row.system === (system ?? row.system));
      return {found, named, total: `${count(found.length)} of ${plural(run.rows.length, "row")}${figure.note}`, entry: row => entry(run, row, figure)};
    },
    place: ({id, system}) => ({id, system}),
    detail: async (row, filter) => detail(await loadWithRivals(report, run, row.number), filter),
  });
}

/** A list beside its open entry. `show(settings)` follows the address, and keeps the list where it is while the filter is the same. */
function listAndPane(view, run, fields, source) {
  const [list, total, pane] = [h(".list"), h("small.total", {role: "status"}), h("article.detail", {tabindex: -1})];
  let [filter, found, named, current, marked, place, asked, drawn] = [null, [], null, null, null, {}, 0, null];
  const controls = filterForm(fields, (next, name) => {
    source.adjust(next, name);
    goTo(link(view, run, {...place, ...next}), name);
  });
  const element = h(`.browser.${view}`, h("aside", controls.element, total, list), pane);
  const linkTo = one => link(view, run, {...source.place(one), ...filter});

  function mark(one) {
    const at = found.indexOf(one);
    while (at < MAX_UNFOLDED && at >= list.querySelectorAll(".entry").length) list.querySelector(".more").click();
    const focused = document.activeElement.matches(".entry");
    marked?.removeAttribute("aria-current");
    for (const stop of list.querySelectorAll(".entry[tabindex='0']")) stop.tabIndex = -1;
    marked = list.querySelectorAll(".entry")[at];
    marked?.setAttribute("aria-current", "true");
    marked?.scrollIntoView({block: "nearest"});
    (marked ?? list.querySelector(".entry"))?.setAttribute("tabindex", 0);  // the only stop for Tab in the list
    if (focused) marked?.focus();
  }

  async function show({id, system, ...given}) {
    const [turn, wanted] = [++asked, source.complete?.(given) ?? given];
    const same = filter != null && link(view, run, wanted) === link(view, run, filter);
    place = id == null ? {} : {id, system};
    controls.show(wanted);
    element.setAttribute("aria-busy", "true");
    if (!same) {
      const result = await source.find(wanted);
      if (turn !== asked) return;
      [filter, found, named, drawn] = [wanted, result.found, result.named, null];
      total.textContent = result.total;
      fill(list, paged(found, 100, one => h("a.entry", {href: linkTo(one), tabindex: -1}, result.entry(one)))).scrollTop = 0;
    }
    element.classList.toggle("reading", id != null);
    const returning = same && !pane.offsetParent && found.includes(current);  // a narrow window, back at its list
    const before = JSON.stringify(current && source.place(current));
    const opened = (current = id != null ? named?.(id, system) : returning ? current : found[0]);
    mark(opened);
    const absent = id == null ? h("p.hint", "No row matches.")
      : h(".alert", `This run has no row with the id "${id}"${system == null ? "" : ` and the system "${system}"`}.`);
    const content = !opened ? absent : opened !== drawn && await source.detail(opened, filter);
    if (turn !== asked) return;
    if (content) {
      const scrolled = opened && before === JSON.stringify(source.place(opened)) ? pane.scrollTop : 0;
      fill(pane, h("a.back", {href: link(view, run, filter)}, "← All rows"),
        opened && !found.includes(opened) && h("p.hint", "The filters leave this row out of the list."), content).scrollTop = scrolled;
    }
    drawn = opened;
    element.removeAttribute("aria-busy");
  }

  function move(by) {
    const at = found.indexOf(current) + by;
    if (!found[at]) return;
    if (at === list.querySelectorAll(".entry").length) list.querySelector(".more").click();
    goTo(linkTo(found[at]), null, true);
  }

  return {element, show, move};
}
