// Talks to the dashboard. Whatever fails becomes an error whose message is for the user.

const NO_ANSWER = "The dashboard does not answer. Start it again with `observer dashboard`.";
const CRASHED = "Internal error. See the terminal that runs the dashboard.";

const parsed = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");

/** A refused decision and a lesson that is gone are answers, not failures. */
export async function request(address, options) {
  const response = await fetch(address, options).catch(() => Promise.reject(new Error(NO_ANSWER)));
  if (response.status === 403) throw new Error(await response.text());
  if (response.status === 500) throw new Error((await parsed(response)).getElementById("cause")?.textContent ?? CRASHED);
  return response;
}

export const post = (address, body) => request(address, { method: "POST", body: JSON.stringify(body) });
export const fetchHtml = (address, options) => request(address, options).then(parsed);
