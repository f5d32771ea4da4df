// Plots, as positioned elements: they follow the window's width, and their text stays selectable.

/** An axis with round ticks that covers `values`. Any other value is placed at its nearer end. */
function axisFor(values) {
  let [low, high] = extent(values.filter(value => value != null));
  if (low > high) [low, high] = [0, 1];
  if (high - low < 1e-9) [low, high] = [low - 0.5, high + 0.5];
  const power = 10 ** Math.floor(Math.log10((high - low) / 4));
  const step = [1, 2, 2.5, 5, 10].map(m => m * power).find(size => size >= (high - low) / 4 - 1e-12);
  const [first, last] = [Math.floor(low / step + 1e-9), Math.ceil(high / step - 1e-9)];
  const ticks = Array.from({length: last - first + 1}, (_, n) => (first + n) * step);
  return {ticks, at: value => Math.min(100, Math.max(0, (100 * (value / step - first)) / (last - first)))};
}

const ends = results => results.flatMap(result => [result.value, result.ci_low, result.ci_high]);
const tickLabels = axis =>
  h(".ticks", axis.ticks.map(t => h("span", {style: {left: `${axis.at(t)}%`}}, signed(String(+t.toPrecision(6))))));

/** One estimate: a dot on its interval. `zero` draws the line of no difference. An arrow shows that it goes on past the axis. */
function interval(axis, result, {tint = "var(--accent)", zero = false, href} = {}) {
  const {value, ci_low: low, ci_high: high} = result;
  const under = end => end != null && end < axis.ticks[0] - 1e-9;
  const over = end => end != null && end > axis.ticks.at(-1) + 1e-9;
  const at = position => ({left: `${axis.at(position)}%`});
  return h("a.track", {href, tabindex: -1, style: {color: tint}, "aria-label": `${number(value)} ${span(low, high)}`},
    axis.ticks.map(tick => h(zero && tick === 0 ? "i.grid.zero" : "i.grid", {style: at(tick)})),
    low != null && h("i.range", {style: {...at(low), width: `${axis.at(high) - axis.at(low)}%`}}),
    [value, low].some(under) && h("i.beyond"),
    [value, high].some(over) && h("i.beyond.above"),
    value != null && !under(value) && !over(value) && h("i.point", {style: at(value)}));
}

/** Bins that are shared by all systems: one for each point of a short scale, and else ten. */
function binsFor(metric, values) {
  let [low, high] = extent(values);
  [low, high] = [Math.min(low, metric.low ?? low), Math.max(high, metric.high ?? high)];
  const step = [1, 0.5].find(size => high - low <= 10 * size && [low, ...values].every(v => Number.isInteger(v / size)));
  if (step) {  // the median of an even panel can fall between two points
    const labels = Array.from({length: Math.floor((high - low) / step) + 1}, (_, n) => brief(low + n * step));
    return {labels, points: true, of: value => (value - low) / step};
  }
  const width = (high - low) / 10 || 1;
  const labels = Array.from({length: 10}, (_, n) => `${brief(low + n * width)} to ${brief(low + (n + 1) * width)}`);
  return {labels, edges: [low, low + 5 * width, low + 10 * width], of: v => Math.min(9, Math.floor((v - low) / width + 1e-9))};
}

/** `series` are {label, tint, values, href}, where `href(n)` leads to the nth value. Bars are shares of a series, all on one scale. */
function histograms(metric, series) {
  const bins = binsFor(metric, series.flatMap(one => one.values));
  const counted = series.map(one => {
    const counts = bins.labels.map(() => 0);
    const lowest = [];
    one.values.forEach((value, n) => {
      const bin = bins.of(value);
      if (!counts[bin]++ || value < one.values[lowest[bin]]) lowest[bin] = n;
    });
    return {...one, counts, lowest, total: one.values.length || 1};
  });
  const tallest = Math.max(...counted.map(one => Math.max(...one.counts) / one.total));
  const bar = (one, n, bin) =>
    h("span", {title: `${bins.labels[bin]}: ${plural(n, "row")} (${percent(n / one.total)})`},
      n > 0 && h("a", {href: one.href(one.lowest[bin]), "aria-label": bins.labels[bin]},
        h("i", {style: {height: `${(100 * n) / one.total / tallest}%`, background: one.tint}})));
  return h(".histograms",
    counted.map(one => [one.label, h(".bars", one.counts.map((n, bin) => bar(one, n, bin)))]),
    h("span"),
    bins.points ? h(".labels.points", bins.labels.map(l => h("span", l))) : h(".labels", bins.edges.map(e => h("span", brief(e)))));
}

/** How one rater's votes fall on `labels`. */
function stacked(labels, counts, href) {
  const total = sum([...counts.values()]);
  return h("a.stacked", {href}, labels.map((label, n) => counts.has(label) && h("span", {
    title: `${label}: ${count(counts.get(label))} (${percent(counts.get(label) / total)})`,
    style: {flex: `${counts.get(label)} 0 0`, "--tint": colour(n)},
  }, counts.get(label) / total > 0.08 ? label : "")));
}
