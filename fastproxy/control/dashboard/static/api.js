const TOKEN_KEY = "fastproxy-admin-token";
const TIMEOUT_MS = 30_000;
const DOWNLOAD_TIMEOUT_MS = 300_000;

export const NO_ANSWER = "The gateway does not answer.";

export const session = {
  token: () => sessionStorage.getItem(TOKEN_KEY),
  begin: (token) => sessionStorage.setItem(TOKEN_KEY, token),
  end: () => sessionStorage.removeItem(TOKEN_KEY),
};

export class ApiError extends Error {
  constructor(status, message, code) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

function unanswered() {
  throw new ApiError(0, NO_ANSWER);
}

/** `path` is relative, so that the dashboard also works below a reverse proxy's prefix. */
async function call(method, path, options = {}) {
  const { body, ifMatch, idempotencyKey, signal } = options;
  const { token = session.token(), timeoutMs = TIMEOUT_MS } = options;
  const headers = { "x-fastproxy-author": "dashboard" };
  if (token !== null) {
    if (!/^[ -~]+$/.test(token)) throw new ApiError(401, "A token is one line of ASCII.");
    headers.authorization = `Bearer ${token}`;
  }
  if (body) headers["content-type"] = "application/json";
  if (ifMatch) headers["if-match"] = `"${ifMatch}"`;
  if (idempotencyKey) headers["idempotency-key"] = idempotencyKey;
  const response = await fetch(path, {
    method,
    headers,
    body: JSON.stringify(body),
    cache: "no-store",
    redirect: "manual",
    signal: AbortSignal.any([AbortSignal.timeout(timeoutMs), signal].filter(Boolean)),
  }).catch(unanswered);
  if (response.ok) return response;
  // A sign-in proxy sends a lapsed session to the identity provider, where only a page can go.
  if (response.type === "opaqueredirect")
    throw new ApiError(302, "A proxy redirected the call. Reload to sign in again.");
  const refusal = await response.json().catch(() => null);
  const message = refusal?.error?.message ?? `The gateway answered ${response.status}.`;
  throw new ApiError(response.status, message, refusal?.error?.code);
}

export const send = async (method, path, options) =>
  (await call(method, path, options)).json().catch(unanswered);

/** Gives `read(path, query)`, whose calls end with `signal`. It leaves out what is undefined. */
export const reader = (signal) => (path, query) => {
  const given = Object.entries(query ?? {}).filter(([, value]) => value !== undefined);
  return send("GET", given.length ? `${path}?${new URLSearchParams(given)}` : path, { signal });
};

/** A plain link could not carry the token. */
export async function download(path, query, fileName, signal) {
  const options = { timeoutMs: DOWNLOAD_TIMEOUT_MS, signal };
  const response = await call("GET", `${path}?${new URLSearchParams(query)}`, options);
  const file = await response.blob().catch(() => {
    throw new ApiError(502, "The download broke off, so nothing was saved.");
  });
  const href = URL.createObjectURL(file);
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), TIMEOUT_MS);
}
