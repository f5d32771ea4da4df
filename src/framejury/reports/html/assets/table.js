// A paper's tables. Every figure comes already printed, so that the page cannot differ from the paper.

function paperTables(report) {
  const rowsAt = origin => rowsBehind(report.runs[origin.run], origin);

  function figure(cell, row) {
    if (cell.is_text) return cell.value;
    const {origins, rival} = cell;
    const value = h(cell.best ? "b.best" : cell.second ? "u" : "span", signed(cell.value) || "–");
    const sides = rival && [origins[0], rival].map(origin => [report.runs[origin.run], origin.system]);
    const mark = cell.mark && h(rival ? "a.mark" : "span.mark",
      rival && {href: sideBySide(...sides, rival), title: "Compare the two systems, row by row"}, cell.mark);
    const below = cell.below.filter(Boolean).map(part => h("small", signed(part)));
    const opens = (...body) => h("details", h("summary", value, mark, below), h(".parts", body));
    if (row.source) return cell.value ? opens(`Quoted from ${row.source}, so it has no rows here.`) : value;
    if (origins.length > 1) return opens("The mean of", origins.map(part => h("a", {href: rowsAt(part)}, `${part.title}: ${signed(part.value)}`)));
    return [origins.length ? to(rowsAt(origins[0]), value) : value, mark, below];
  }

  function drawn({corner, heads, rows, quoted}) {
    const spans = heads.reduce((found, [above], n) => (n && heads[n - 1][0] === above ? found.at(-1)[1]++ : found.push([above, 1]), found), []);
    const lines = [...rows, ...quoted.map(row => ({...row, group: "Quoted from other work"}))];
    const line = (row, n) => [
      row.group && row.group !== lines[n - 1]?.group ? h("tr.group", h("th", {colspan: heads.length + 1}, h("span", row.group))) : null,
      h("tr", h("th", {scope: "row"}, row.system, row.source ? h("small", row.source) : null), row.cells.map(cell => h("td.figure", figure(cell, row)))),
    ];
    return h(".scroll", h("table.paper",
      h("thead",
        spans.some(([above]) => above) && h("tr", h("th"), spans.map(([above, colspan]) => h(above ? "th.spans" : "th", {colspan}, above))),
        h("tr", h("th", {scope: "col"}, corner), heads.map(([, head]) => h("th", {scope: "col"}, head)))),
      h("tbody", lines.map(line))));
  }

  return h(".page", [...groupBy(report.tables, one => one.name)].map(([name, own], n) =>
    section(n ? name : "Results", n ? null : "Click a figure to see the rows behind it.", own.map(one =>
      [h(".card.flush", drawn(one)), h("p.hint", `${one.caption} ${one.note}`)]))));
}
