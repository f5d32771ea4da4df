// Building elements, and formatting. Every string becomes a text node: nothing here parses HTML.

/** h("td.num", {title: "…"}, "text", [more]). Children that are null, undefined or false are left out. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  const options = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(options)) {
    if (name === "style") for (const [key, setting] of Object.entries(value)) element.style.setProperty(key, setting);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  return fill(element, children);
}

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child != null && child !== false) element.append(child);
  return element;
}

const byId = id => document.getElementById(id);

async function unpack(id) {
  const text = atob(byId(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json();
}

function groupBy(list, key) {
  const groups = new Map();
  for (const one of list) groups.get(key(one))?.push(one) ?? groups.set(key(one), [one]);
  return groups;
}

const distinct = list => [...new Set(list)];
const sum = list => list.reduce((a, b) => a + b, 0);
const extent = list => list.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);
const count = n => n.toLocaleString("en");
const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** Python's format(value, "z.3f"), for 1 or more digits. `toFixed` rounds an exact tie up, and Python to the even digit. */
function fixed(value, digits) {
  const isTie = Math.abs(value) * 2 ** (digits + 1) % 2 === 1;
  const cut = value.toFixed(digits + 1).slice(0, -1);
  return (isTie && cut.at(-1) % 2 === 0 ? cut : value.toFixed(digits)).replace(/^-(?=0\.0+$)/, "");
}

const signed = figures => figures.replaceAll("-", "−");
const number = value => (value == null ? "–" : signed(fixed(value, 3)));
const brief = value => (value == null ? "–" : signed(String(+fixed(value, Math.abs(value) < 1 ? 3 : 2))));
const span = (low, high) => (low == null || high == null ? "" : `[${number(low)}, ${number(high)}]`);
/** Why some of these figures have no interval, with each reason once. */
const intervalHints = results => distinct(results.filter(r => r.value != null && r.ci_low == null)
  .map(r => r.reason ?? "no interval, as the groups are too few or too alike"))
  .map(why => h("p.hint", `${why[0].toUpperCase()}${why.slice(1)}.`));
const pValue = p => (p != null && p < 0.001 ? "<0.001" : number(p));
const firstOf = ({listed, total}) => (total > listed.length ? ` The first ${count(listed.length)} are here.` : "");
const dollars = cost => (cost == null ? "unknown" : `$${fixed(cost, cost >= 1 || !cost ? 2 : 4)}`);
const judgeName = judge => (judge.label ? `${judge.model}@${judge.label}` : judge.model);

/** Only all is 100%, and only none is 0%. */
function percent(share) {
  if (share == null) return "–";
  const shown = +fixed(share * 100, 1);
  return shown === 100 && share < 1 ? ">99.9%" : shown === 0 && share > 0 ? "<0.1%" : `${shown}%`;
}

/** A figure, as a link to what is behind it. */
const to = (href, ...figure) => h("a.to", {href}, figure);
const rowsBehind = (run, {system, category, metric, rater}, more) => link("rows", run, {only: system, category, metric, rater, ...more});
/** The rows of a difference, which is the first side minus the second. A side is a run and a system in it. */
const sideBySide = ([other, b], [run, a], {metric, category, rater}) =>
  link("compare", run, {a, b, run_b: other !== run && other.name, metric, category, rater});

const colour = n => `var(--c${Math.max(n, 0) % 8})`;
const badge = (text, tone = "") => h(`span.badge.${tone}`, text);
/** The system whose figures a row counts toward. A seed's rows have a name of their own. */
const systemOf = (run, name) => Object.entries(run.manifest.seeds).find(([, seeds]) => seeds.includes(name))?.[0] ?? name;

const systemTag = (run, name) =>
  h("span.system", h("i", {style: {background: colour(run.systems.indexOf(systemOf(run, name)))}}), h("span", name));

const minus = (first, second) => h(".minus", first, h("span", h("span.soft", "minus "), second));

const section = (title, hint, ...body) => h("section", h("h2", title), hint ? h("p.hint", hint) : null, body);
const notes = list => list.length > 0 && h("ul.notes", list.map(note => h("li", note)));
const facts = pairs => h("dl", pairs.filter(pair => pair?.[1] != null).map(([k, v]) => [h("dt", k), h("dd", v)]));

function warnings(list) {
  const lines = distinct(list).map(one => h("p", one));
  const folded = lines.splice(lines.length > 5 ? 3 : 5);
  return lines.length > 0 && h(".warnings", lines,
    folded.length > 0 && h("details", h("summary", `${folded.length} more warnings`), folded));
}

/** `columns` are [title, cell(row), class]. A column with no cell in any row is left out. */
function table(rows, columns) {
  const drawn = columns.filter(Boolean).map(([title, cell, kind = ""]) => ({title, kind, cells: rows.map(cell)}));
  const kept = drawn.filter(({cells}) => cells.some(cell => cell != null && cell !== "" && cell !== false));
  return h(".scroll", h("table",
    h("thead", h("tr", kept.map(({title, kind}) => h(`th.${kind}`, {scope: "col"}, title)))),
    h("tbody", rows.map((_, n) => h("tr", kept.map(({kind, cells}) => h(`td.${kind}`, cells[n])))))));
}

/** Draws `step` of the list at a time, and a button for more. */
function paged(list, step, draw, first = step) {
  const box = h(".paged");
  let shown = 0;
  const more = h("button.more", {onclick: () => grow(step)});
  function grow(by) {
    more.before(...list.slice(shown, shown + by).map(draw));
    shown += by;
    more.textContent = `Show more (${count(list.length - shown)} left)`;
    more.hidden = shown >= list.length;
  }
  box.append(more);
  grow(first);
  return box;
}
