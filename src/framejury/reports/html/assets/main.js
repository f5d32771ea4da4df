// The frame of the page: its header, its keys, and the view that the address asks for.

const VIEWS = new Map(Object.entries({table: paperTables, overview, reliability, rows: rowsView, compare: compareView, questions: questionsView, prompts}));
const visited = [];  // the last place in each view of each run, the latest first

/** A tab returns to where the reader was. In another run, it opens the same row if that run has it. */
function returnLink(view, run) {
  const places = visited.filter(place => place.view === view);
  const own = places.find(place => place.run === run);
  const carried = places[0] && places[0] !== own ? carriedTo(run, places[0].settings) : {};
  return link(view, run, own && carried.id == null ? own.settings : carried);
}

function header(report, view, run) {
  const tab = (text, place, current) => Object.assign(h("a", {"aria-current": current && "page"}, text), {place});
  const useful = name => ({compare: report.runs.length > 1 || report.runs[0].systems.length > 1, questions: run?.prompts.length > 0})[name] ?? true;
  const skip = () => [document.querySelector(".detail"), byId("view")].find(part => part?.offsetParent).focus();
  return [
    h("button.skip", {onclick: skip}, ["rows", "compare"].includes(view) ? "Skip to the evidence" : "Skip to the content"),
    h("span.brand", {title: `framejury ${report.version}`}, h("i"), "framejury"),
    h("nav.tabs", {"aria-label": "Views"},
      [...VIEWS.keys()].filter(name => name === view || useful(name))
        .map(name => tab(name[0].toUpperCase() + name.slice(1), [name, run ?? report.runs[0]], name === view))),
    view !== "table" && h("nav.segments", {"aria-label": "Runs"}, report.runs.map(one => tab(one.name, [view, one], one === run))),
  ];
}

/** How far a key moves in the list of rows. On a layout without Latin letters, the key's place counts. */
function stepOf(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input[type=search], select")) return 0;
  const key = /^[^\x00-\x7f]$/.test(event.key) ? event.code.replace("Key", "").toLowerCase() : event.key;
  return {j: 1, k: -1, ...(event.target.matches(".entry") && {ArrowDown: 1, ArrowUp: -1})}[key];
}

async function start() {
  const report = await unpack("data");
  for (const list of [report.runs, ...report.runs.map(run => run.rows)]) list.forEach((one, n) => (one.number = n));
  if (!report.tables.length) VIEWS.delete("table");
  const [dialog, main] = [byId("dialog"), byId("view")];
  const drawn = new Map();  // views are kept, so that Back finds one as it was left
  let current;

  function draw(view, run) {
    const key = link(view, run);
    if (!drawn.has(key)) {
      const made = VIEWS.get(view)(report, run);
      drawn.set(key, {scrolled: 0, ...(made instanceof Element ? {element: made} : made)});
    }
    return drawn.get(key);
  }

  function route() {
    nameThePlace(report);
    const {view: asked, name, run, settings} = placeOf(report);
    const view = VIEWS.has(asked) ? asked : [...VIEWS.keys()][0];
    const next = run ? draw(view, run) : {element: h(".page", h(".alert", `This report has no run "${name}". Choose one above.`))};
    dialog.close();
    if (next !== current) {
      if (current) current.scrolled = main.scrollTop;
      document.title = `${run?.name ?? name} · framejury`;
      fill(byId("top"), header(report, view, run));
      fill(main, next.element).scrollTop = next.scrolled;
      current = next;
    }
    const earlier = visited.findIndex(place => place.view === view && place.run === run);
    if (earlier >= 0) visited.splice(earlier, 1);
    visited.unshift({view, run, settings});
    for (const tab of byId("top").querySelectorAll("nav a")) tab.href = returnLink(...tab.place);
    current.show?.(settings);
  }

  addEventListener("hashchange", route);
  addEventListener("keydown", event => {
    const by = !dialog.open && current.move && stepOf(event);
    if (!by) return;
    event.preventDefault();
    current.move(by);
  });
  // An open dialog is a step in the history, so that Back closes it.
  new MutationObserver(() => {
    if (dialog.open !== (history.state === "dialog")) dialog.open ? history.pushState("dialog", "") : history.back();
  }).observe(dialog, {attributeFilter: ["open"]});
  addEventListener("popstate", () => history.state !== "dialog" && dialog.close());
  dialog.addEventListener("click", event => event.target === dialog && dialog.close());
  route();
}

start().catch(error => {
  fill(byId("view"), h(".page", h(".alert", `This report cannot be shown: ${error}. The file may be cut short, or the browser too old.`)));
  throw error;
});
