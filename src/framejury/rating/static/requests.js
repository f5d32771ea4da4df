// Requests to the server.

const PATIENCE_MS = 15_000;

async function request(address, options) {
  const response = await fetch(address, { ...options, signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.json();
}

/** The request is completed even if the tab closes. */
function post(address, body) {
  const headers = { "Content-Type": "application/json" };
  return request(address, { method: "POST", headers, body: JSON.stringify(body), keepalive: true });
}

/** `page` is a number, "end", or undefined for the rater's first unfinished page. */
export const getPage = (rater, page) => request(`api/page?${new URLSearchParams(page === undefined ? { rater } : { rater, page })}`);

export const postAnswers = (entry) => post("api/answers", entry);

export const postUnfinished = ({ rater, page }) => post("api/unfinished", { rater, page });
