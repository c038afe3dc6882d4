const TOKEN_KEY = "fastproxy-admin-token";
const TIMEOUT_MS = 30_000;
const DOWNLOAD_TIMEOUT_MS = 300_000;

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

/** `path` is relative, so that the dashboard also works below a reverse proxy's prefix. */
async function call(method, path, options = {}) {
  const { body, ifMatch, token = session.token(), timeoutMs = TIMEOUT_MS } = options;
  const headers = { "x-fastproxy-author": "dashboard" };
  if (token !== null) {
    if (!/^[ -~]+$/.test(token)) throw new ApiError(401, "A token is one line of ASCII.");
    headers.authorization = `Bearer ${token}`;
  }
  if (body) headers["content-type"] = "application/json";
  if (ifMatch) headers["if-match"] = `"${ifMatch}"`;
  const response = await fetch(path, {
    method,
    headers,
    body: JSON.stringify(body),
    cache: "no-store",
    redirect: "manual",
    signal: AbortSignal.timeout(timeoutMs),
  }).catch(() => {
    throw new ApiError(0, "The gateway does not answer.");
  });
  if (response.ok) return response;
  // A sign-in proxy sends a lapsed session to the identity provider, where only a page can go.
  if (response.type === "opaqueredirect")
    throw new ApiError(302, "A proxy redirected the call. Reload to sign in again.");
  const refusal = await response.json().catch(() => null);
  const message = refusal?.error?.message ?? `The gateway answered ${response.status}.`;
  throw new ApiError(response.status, message, refusal?.error?.code);
}

export const send = async (method, path, options) => (await call(method, path, options)).json();

export const get = (path, query) =>
  send("GET", query ? `${path}?${new URLSearchParams(query)}` : path);

/** A plain link could not carry the token. */
export async function download(path, query, fileName) {
  const options = { timeoutMs: DOWNLOAD_TIMEOUT_MS };
  const response = await call("GET", `${path}?${new URLSearchParams(query)}`, options);
  const file = await response.blob().catch(() => {
    throw new ApiError(0, "The download broke off, so nothing was saved.");
  });
  const href = URL.createObjectURL(file);
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), TIMEOUT_MS);
}
