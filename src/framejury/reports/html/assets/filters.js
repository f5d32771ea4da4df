// Which rows a list has, and in what order. A filter is the settings in the address, all of them texts.

const TOGGLES = [["failed", "Failure"], ["unscored", "No score"], ["partly", "Partly scored"], ["split", "Disagreement"], ["flips", "Changed with order"]];
const blocks = new Map();

function blockOf(run, n) {
  const id = `block-${run.first_block + n}`;
  if (!blocks.has(id)) blocks.set(id, unpack(id));
  return blocks.get(id);
}

/** After the blocks of a run's rows come its search texts (0), its other scores (1), and each step's questions. */
const acrossRows = (report, run, n) => blockOf(run, Math.ceil(run.rows.length / report.block) + n);

const metricNames = run => run.manifest.metrics.map(metric => metric.name);
const systemsOf = run => distinct(run.systems.flatMap(name => [name, ...(Object.hasOwn(run.manifest.seeds, name) ? run.manifest.seeds[name] : [])]));
const ratersOf = run => distinct(run.summary.results.map(result => result.rater)).filter(Boolean);
const inOrder = names => distinct(names).sort(new Intl.Collator("en", {numeric: true}).compare);
const categoriesOf = run => inOrder(run.rows.flatMap(row => row.categories ?? []));
const isOf = (run, row, system) => row.system === system || systemOf(run, row.system) === system;
const wordsOf = search => (search ?? "").toLowerCase().split(/\s+/).filter(Boolean);

/** The name of each order, with the number of its metric and its sign. */
const ordersOf = run => new Map(metricNames(run).flatMap((name, n) => [[`Lowest ${name}`, [n, 1]], [`Highest ${name}`, [n, -1]]]));

/** The figure that a filter names: `of(row)` is the row's part in it, as that judge gave it on that category's questions. */
async function figureOf(report, run, {metric, order, rater, category}) {
  const others = new Map((rater || category ? await acrossRows(report, run, 1) : []).map(([key, values]) => [JSON.stringify(key), values]));
  const at = n => {
    const {name, pooling, ...about} = run.manifest.metrics[n] ?? {};
    const stored = part => others.get(JSON.stringify([name, rater || null, part]));
    const within = category && stored(category);
    const values = (within || rater) && new Map(within || stored(null));
    const note = rater || within ? `. Scores${rater ? ` from ${rater} alone` : ""}${within ? ` on the questions in ${category}` : ""}.` : "";
    return {...about, note, title: pooling === "bradley-terry" ? "share of wins" : name, of: row => (values ? values.get(row.number) : row.values[n])};
  };
  const n = metric ? metricNames(run).indexOf(metric) : ordersOf(run).get(order)?.[0];
  const shown = [];
  return {...at(n ?? 0), named: n != null, at: n => (shown[n] ??= at(n))};
}

/** Whether a row has every word, in its id, its system, its fields, or what a model wrote about it. */
async function searchFor(report, run, search) {
  if (!wordsOf(search).length) return () => true;
  const all = await acrossRows(report, run, 0);
  all.lower ??= all.texts.map(text => text.toLowerCase());
  const words = wordsOf(search).map(word => [word, all.lower.map(text => text.includes(word))]);
  return row => words.every(([word, hits]) => `${row.id}\n${row.system}`.toLowerCase().includes(word) || all.rows[row.number].some(n => hits[n]));
}

const inFigure = (row, figure, category) =>
  (!category || row.categories?.includes(category)) && (!figure.named || !figure.level || row.level === figure.level);
const nullsLast = (a, b, sign) => (a == null) - (b == null) || sign * (a - b);

async function matching(report, run, filter, figure) {
  const holds = await searchFor(report, run, filter.search);
  const needed = TOGGLES.map(([name]) => name).filter(name => filter[name]);
  const has = (row, name) => (name === "unscored" && filter.metric ? figure.of(row) == null : row[name]);
  const found = run.rows.filter(row => (!filter.only || isOf(run, row, filter.only)) && inFigure(row, figure, filter.category)
    && needed.every(name => has(row, name)) && holds(row));
  const [metric, sign] = ordersOf(run).get(filter.order) ?? [];
  return sign ? found.sort((a, b) => nullsLast(figure.at(metric).of(a), figure.at(metric).of(b), sign)) : found;
}

/** An option is a text, or [value, text]. */
const optionsFor = (options, none) => [...(none ? [["", none]] : []), ...options].map(one => h("option", {value: [one].flat()[0]}, [one].flat().at(-1)));
const select = (name, label, options, none) => h("select", {name, "aria-label": label, title: label}, optionsFor(options, none));
const searchBox = (placeholder = "Search ids, texts, references and claims") =>
  h("input", {type: "search", name: "search", placeholder, "aria-label": "Search", autocomplete: "off"});
const figureSelects = run => [["category", "Category", categoriesOf(run), "All categories"], ["rater", "Judge", ratersOf(run), "The whole panel"]]
  .map(one => one[2].length > 0 && select(...one));

/** A form of controls, and `show(filter)`, which sets them. `changed(filter, name)` hears of each change by the reader. */
function filterForm(controls, changed) {
  const element = h("form.filters", {
    oninput: event => changed(Object.fromEntries(new FormData(element)), event.target.name),
    onsubmit: event => event.preventDefault(),
  }, controls);

  function show(filter) {
    for (const control of element.elements) {
      const value = filter[control.name] ?? "";
      if (control.type === "checkbox") control.checked = value !== "";
      else if (control.value !== value) control.value = value;
    }
  }

  return {element, show};
}
