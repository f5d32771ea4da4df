// Requests to the server.

const PATIENCE_MS = 30_000;
// With these two, the server can tell a late request from a newer one of the same tab.
const tab = crypto.getRandomValues(new Uint32Array(2)).join("-");
let sequence = 0;

async function request(address, options) {
  const response = await fetch(address, { ...options, signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => {
    throw new Error("The server does not answer. If it was started again, it has a new link.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** The request is completed even if the tab closes. */
function post(address, body) {
  const headers = { "Content-Type": "application/json" };
  return request(address, { method: "POST", headers, body: JSON.stringify(body), keepalive: true });
}

/** `page` is a number, "end", or undefined for the rater's first unfinished page. */
export const getPage = (rater, page) => request(`api/page?${new URLSearchParams(page === undefined ? { rater } : { rater, page })}`);

export const postAnswers = ({ rater, page }, answers) => post("api/answers", { rater, page, answers, tab, sequence: ++sequence });

export const postUnfinished = ({ rater, page }) => post("api/unfinished", { rater, page });
