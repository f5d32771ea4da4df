// The address holds the place by name, as #rows?run=first&id=17&system=new&search=dog, so that it can be passed on.

/** Empty settings are left out. */
function link(view, run, settings = {}) {
  const given = Object.entries({run: run.name, ...settings}).filter(([name, value]) => value || (name === "system" && value === ""));
  return `#${view}?${new URLSearchParams(given)}`;
}

const rowLink = (run, row, filter = {}) => link("rows", run, {id: row.id, system: row.system, ...filter});

/** Go to an address at once. Each change is a step for Back, except a `quiet` one and further letters of a search. */
function goTo(address, changed, quiet = changed === "search" && history.state === changed) {
  history[quiet ? "replaceState" : "pushState"](changed, "", address);
  dispatchEvent(new Event("hashchange"));
}

/** The settings of one run's address that also mean something in another run. */
function carriedTo(run, settings) {
  const system = name => systemsOf(run).includes(name);
  const fits = {
    id: id => run.rows.some(row => row.id === id),
    system: name => run.rows.some(row => row.id === settings.id && row.system === name),
    only: system, against: system, a: system, b: name => !settings.run_b && system(name),
    metric: name => metricNames(run).includes(name), order: name => ordersOf(run).has(name),
    rater: name => ratersOf(run).includes(name), category: name => categoriesOf(run).includes(name),
    step: name => run.prompts.some(prompt => prompt.step === name), flips: () => run.rows.some(row => row.flips),
    run_b: () => false,
  };
  for (const name of ["field", "verdict", "theirs", "side", "tag"]) fits[name] = () => fits.step(settings.step);
  return Object.fromEntries(Object.entries(settings).filter(([name, value]) => fits[name]?.(value) ?? true));
}

/** The view, the run if the report has it, and the other settings. */
function placeOf(report) {
  const [, view, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  const {run: name, ...settings} = Object.fromEntries(new URLSearchParams(query));
  return {view, name, run: name == null ? report.runs[0] : report.runs.find(run => run.name === name), settings};
}

/** An address by position, as #rows/0/17, becomes one by name. */
function nameThePlace(report) {
  const [, view, runNumber, rowNumber] = location.hash.match(/^#(\w+)\/(\d+)(?:\/(\d+))?$/) ?? [];
  const run = report.runs[runNumber];
  const row = view === "rows" && run?.rows[rowNumber];
  if (run) history.replaceState(null, "", row ? rowLink(run, row) : link(view, run));
}
