// The frame of the page: its header, its keys, and the view that the address asks for.

const VIEWS = new Map([["table", paperTables], ["overview", overview], ["reliability", reliability], ["rows", rowsView], ["prompts", prompts]]);

function header(report, view, run) {
  const tab = (text, href, current) => h("a", {href, "aria-current": current && "page"}, text);
  const skip = () => [document.querySelector(".detail"), byId("view")].find(part => part?.offsetParent).focus();
  return [
    h("button.skip", {onclick: skip}, view === "rows" ? "Skip to the evidence" : "Skip to the content"),
    h("span.brand", {title: `framejury ${report.version}`}, h("i"), "framejury"),
    h("nav.tabs", {"aria-label": "Views"},
      [...VIEWS.keys()].map(name => tab(name[0].toUpperCase() + name.slice(1), link(name, run ?? report.runs[0]), name === view))),
    view !== "table" && h("nav.segments", {"aria-label": "Runs"}, report.runs.map(one => tab(one.name, link(view, one), one === run))),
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
    current.show?.(settings);
  }

  addEventListener("hashchange", route);
  addEventListener("keydown", event => {
    const by = !dialog.open && current.move && stepOf(event);
    if (!by) return;
    event.preventDefault();
    current.move(by);
  });
  dialog.addEventListener("click", event => event.target === dialog && dialog.close());
  route();
}

start().catch(error => {
  fill(byId("view"), h(".page", h(".alert", `This report cannot be shown: ${error}. The file may be cut short, or the browser too old.`)));
  throw error;
});
