// The rows: a list to search and filter, beside the evidence of the one that is open.

const MAX_UNFOLDED = 2000;  // a link to a row further down opens it, but does not draw the list that far
const blocks = new Map();

async function loadRow(report, run, number) {
  const id = `block-${run.first_block + Math.floor(number / report.block)}`;
  if (!blocks.has(id)) blocks.set(id, unpack(id));
  const {rows, calls, lines} = await blocks.get(id);
  const row = rows[number % report.block];
  const text = numbers => numbers.map(n => lines[n]).join("\n");
  const titled = name => (name === "@category" ? "breakdown category" : name);
  const fields = new Map(row.fields.map(([name, field]) => [titled(name), field.lines ? text(field.lines) : field.value]));
  return {...run.rows[number], ...row, run, number, text, fields, calls: new Map(Object.entries(calls)), rest: [...row.questions]};
}

function scoreChips(row) {
  const chip = ([metric, , value, status]) => h(".chip", h("small", metric),
    status === "ok" ? h("b", brief(value)) : badge(status, ["undefined", "skipped"].includes(status) ? "" : "warn"));
  return [...groupBy(row.scores, score => score[1])].map(([rater, scores]) => [rater && h("small", `${rater} alone`), h(".chips", scores.map(chip))]);
}

const rivalsOf = row => row.run.rows.filter(other => other.id === row.id);

function orderFlips(row) {
  const flip = ({subject, answers}) => h(".flipped", subject ? h("b", subject) : null, facts(answers));
  return row.flips && block("Answers that changed with the order of the options", row.flips.map(flip));
}

function detail(row, filter) {
  const {run} = row;
  return [
    h("a.back", {href: link("rows", run, filter)}, "← All rows"),
    h(".heading", h("h1", row.id), row.group !== row.id && h("small", `group ${row.group}`),
      distinct(row.scores.flatMap(score => score[4])).map(flag => badge(flag)),
      h("nav.segments", {"aria-label": "Systems on this id"}, rivalsOf(row).map(other =>
        h("a", {href: rowLink(run, other, filter), "aria-current": other.number === row.number && "true"}, systemTag(run, other.system))))),
    scoreChips(row),
    orderFlips(row),
    evidence(row),
  ];
}

/** A row in the list. Only the open one is a stop for Tab. */
function entry(run, row, filter) {
  const {metrics} = run.manifest;
  const base = metric => metric.name.split("@")[0];  // a row has the first metric at one level only
  const metric = ordersOf(run).get(filter.order)?.[0] ?? metrics.findIndex((one, n) => base(one) === base(metrics[0]) && row.values[n] != null);
  const marks = [
    distinct([row.failed, row.unscored]).filter(Boolean).map(status => badge(status, status === row.failed ? "warn" : "")),
    row.split && badge("judges disagree", "visual"), row.flips && badge("changed with order", "textual"),
  ].flat().filter(Boolean);
  return h("a.entry", {href: rowLink(run, row, filter), "data-row": row.number, tabindex: -1},
    h(".line", h(".line", h("b", row.id), systemTag(run, row.system)),
      row.values[metric] != null && h("span.num", h("small", `${metrics[metric].name} `), brief(row.values[metric]))),
    h("p", row.text.slice(0, 300)),
    marks.length > 0 && h(".line", marks));
}

/** The view. `show(settings)` follows the address, and keeps the list where it is while the filter is the same. */
function rowsView(report, run) {
  const [list, total, pane] = [h(".list"), h("small.total", {role: "status"}), h("article.detail", {tabindex: -1})];
  const controls = filterControls(run, refilter);
  const element = h(".browser", h("aside", controls.element, total, list), pane);
  let [filter, found, current, marked] = [null, [], null, null];

  /** Each change is a step for Back, except further letters of a search. */
  function refilter(next, name) {
    history[name === "search" && history.state === name ? "replaceState" : "pushState"](name, "", link("rows", run, next));
    show(placeOf(report).settings);
  }

  function mark(row) {
    const at = found.indexOf(row);
    while (at < MAX_UNFOLDED && at >= list.querySelectorAll(".entry").length) list.querySelector(".more").click();
    const focused = document.activeElement.matches(".entry");
    marked?.removeAttribute("aria-current");
    for (const stop of list.querySelectorAll(".entry[tabindex='0']")) stop.tabIndex = -1;
    marked = list.querySelector(`[data-row="${row?.number}"]`);
    marked?.setAttribute("aria-current", "true");
    marked?.scrollIntoView({block: "nearest"});
    (marked ?? list.querySelector(".entry"))?.setAttribute("tabindex", 0);
    if (focused) marked?.focus();
  }

  async function show({id, system, ...wanted}) {
    const same = filter != null && link("rows", run, wanted) === link("rows", run, filter);
    if (!same) {
      controls.show((filter = wanted));
      found = matching(run, filter);
      total.textContent = `${count(found.length)} of ${plural(run.rows.length, "row")}`;
      fill(list, paged(found, 100, row => entry(run, row, filter))).scrollTop = 0;
    }
    element.classList.toggle("reading", id != null);
    const named = row => row.id === id && row.system === (system ?? row.system);
    const returning = same && !pane.offsetParent && found.includes(current);  // a narrow window, back at its list
    const opened = (current = id != null ? run.rows.find(named) : returning ? current : found[0]);
    mark(opened);
    if (!opened) return fill(pane, id == null ? h("p.hint", "No row matches.") : [
      h("a.back", {href: link("rows", run, filter)}, "← All rows"),
      h(".alert", `This run has no row with the id "${id}"${system == null ? "" : ` and the system "${system}"`}.`),
    ]);
    const row = await loadRow(report, run, opened.number);
    row.rivals = await Promise.all(rivalsOf(row).filter(other => other !== opened).map(other => loadRow(report, run, other.number)));
    if (opened === current) fill(pane, detail(row, filter)).scrollTop = 0;
  }

  function move(by) {
    const at = found.indexOf(current) + by;
    if (!found[at]) return;
    if (at === list.querySelectorAll(".entry").length) list.querySelector(".more").click();
    history.replaceState(null, "", rowLink(run, found[at], filter));
    show(placeOf(report).settings);
  }

  return {element, show, move};
}
