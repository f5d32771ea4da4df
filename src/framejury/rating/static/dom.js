// Finding and making elements. Texts reach the page only as text nodes.

export const $ = (selector) => document.querySelector(selector);

export function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export function paragraph(text) {
  const empty = !text?.trim();
  return make("p", { className: empty ? "text empty" : "text", dir: "auto" }, empty ? "(empty)" : text);
}

/** Shows these parts of the document, and hides the others. */
export function showOnly(...shown) {
  for (const part of ["header", "main", "footer", "#welcome", "#finished"]) $(part).hidden = !shown.includes(part);
}

/** Shows a problem with a button that calls `retry`. With no message, hides it. */
export function showProblem(message, retry) {
  $("#problem").hidden = !message;
  $("#problem span").textContent = message ?? "";
  $("#retry").onclick = retry;
}
