// Answers that the server has not confirmed. They are kept in the browser, so they outlast a reload or a closed tab.

// The path is the study's secret, which changes whenever a page's number would come to mean another page.
const PREFIX = `${location.pathname}answer/`;

/** Each has an entry of its own, so two tabs never write over each other's. */
export function keep({ rater, page }, answers) {
  // With these two, the server can tell a late request from a newer one of the same browser.
  const tab = (localStorage.browser ??= crypto.getRandomValues(new Uint32Array(2)).join("-"));
  const sequence = Math.max(Date.now(), Number(localStorage.sequence ?? 0) + 1);
  localStorage.sequence = sequence;
  localStorage.setItem(PREFIX + sequence, JSON.stringify({ rater, page, answers, tab, sequence }));
}

export const forget = ({ sequence }) => localStorage.removeItem(PREFIX + sequence);

/** In the order given. */
export function waiting() {
  const entries = Object.entries(localStorage).filter(([name]) => name.startsWith(PREFIX));
  return entries.map(([, entry]) => JSON.parse(entry)).sort((a, b) => a.sequence - b.sequence);
}

/** A page's saved answers, with those that wait laid over them. */
export function withWaiting({ rater, page, answers }) {
  const own = waiting().filter((entry) => entry.rater === rater && entry.page === page);
  return Object.assign({}, answers, ...own.map((entry) => entry.answers));
}
