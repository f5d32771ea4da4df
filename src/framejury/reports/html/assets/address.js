// The address holds the place by name, as #rows?run=first&id=17&system=new&search=dog, so that it can be passed on.

/** Empty settings are left out. */
function link(view, run, settings = {}) {
  const given = Object.entries({run: run.name, ...settings}).filter(([name, value]) => value || (name === "system" && value === ""));
  return `#${view}?${new URLSearchParams(given)}`;
}

const rowLink = (run, row, filter = {}) => link("rows", run, {id: row.id, system: row.system, ...filter});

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
