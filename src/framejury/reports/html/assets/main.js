// The address holds the place, as #view/run/row, so that a link to one row can be passed on.

const VIEWS = new Map([["overview", overview], ["reliability", reliability], ["rows", null], ["prompts", prompts]]);
const link = (...parts) => `#${parts.join("/")}`;

function header(report, view, run) {
  const tab = (text, href, current) => h("a", {href, "aria-current": current && "page"}, text);
  return [
    h("span.brand", {title: `framejury ${report.version}`}, h("i"), "framejury"),
    h("nav.tabs", {"aria-label": "Views"},
      [...VIEWS.keys()].map(name => tab(name[0].toUpperCase() + name.slice(1), link(name, run.number), name === view))),
    h("nav.segments", {"aria-label": "Runs"}, report.runs.map(one => tab(one.name, link(view, one.number), one === run))),
  ];
}

async function start() {
  const report = await unpack("data");
  for (const list of [report.runs, ...report.runs.map(run => run.rows)]) list.forEach((one, n) => (one.number = n));
  const dialog = byId("dialog");
  let browser = null;

  function route() {
    const [asked, runNumber, rowNumber] = location.hash.slice(1).split("/");
    const view = VIEWS.has(asked) ? asked : "overview";
    const run = report.runs[parseInt(runNumber)] ?? report.runs[0];
    document.title = `${run.name} · framejury`;
    dialog.close();
    fill(byId("top"), header(report, view, run));
    if (view !== "rows") {
      browser = null;
      fill(byId("view"), VIEWS.get(view)(report, run)).scrollTop = 0;
      return;
    }
    if (browser?.run !== run) fill(byId("view"), (browser = rowsView(report, run)).element);
    browser.open(run.rows[parseInt(rowNumber)]?.number);
  }

  addEventListener("hashchange", route);
  addEventListener("keydown", event => {
    const by = {j: 1, k: -1}[event.key];
    const busy = dialog.open || event.ctrlKey || event.metaKey || event.target.matches("input[type=search], select");
    if (by && !busy) browser?.move(by);
  });
  dialog.addEventListener("click", event => event.target === dialog && dialog.close());
  route();
}

start().catch(error => {
  fill(byId("view"), h(".page", h(".alert", `This report cannot be shown: ${error}. The file may be cut short, or the browser too old.`)));
  throw error;
});
