import { send, session } from "./api.js";
import { h, update } from "./dom.js";
import { Page } from "./page.js";
import { may } from "./roles.js";
import { showAudit } from "./screens/audit.js";
import { showFleet } from "./screens/fleet.js";
import { showHistory } from "./screens/history.js";
import { showKeys } from "./screens/keys.js";
import { showOverview } from "./screens/overview.js";
import { showRequests } from "./screens/requests.js";
import { showRollout } from "./screens/rollout.js";
import { showRouting } from "./screens/routing.js";
import { explainRefusal, signInForm } from "./screens/sign-in.js";
import { showSpend } from "./screens/spend.js";
import { Shell } from "./shell.js";
import { offerThemes } from "./theme.js";
import { empty } from "./widgets.js";

const SCREENS = [
  { name: "overview", title: "Overview", show: showOverview },
  { name: "spend", title: "Spend", show: showSpend },
  { name: "fleet", title: "Fleet", show: showFleet },
  { name: "requests", title: "Requests", show: showRequests },
  { name: "routing", title: "Routing", show: showRouting },
  { name: "rollout", title: "Rollout", show: showRollout },
  { name: "history", title: "History", show: showHistory },
  { name: "keys", title: "Keys", show: showKeys },
  { name: "audit", title: "Audit", show: showAudit },
];

const main = document.querySelector("main");
const navigation = document.querySelector("nav");
const signedIn = document.querySelector("#signed-in");
const signOutButton = document.querySelector("#sign-out");
let shell;
let me;
let latestAttempt = 0;

function takeTokenFromAddress() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (!token) return false;
  session.begin(token);
  history.replaceState(null, "", "#/overview");
  return true;
}

function followAddress() {
  if (takeTokenFromAddress() || !me) identify();
  else showScreen();
}

/** It asks even if the tab has no token, since a sign-in proxy may add one. */
async function identify() {
  const attempt = ++latestAttempt;
  become(null);
  main.replaceChildren(h("div.stack", { "aria-busy": "true" }));
  const answer = await send("GET", "admin/me").catch((error) => error);
  if (attempt !== latestAttempt) return;
  if (answer instanceof Error) showSignIn(answer);
  else enter(answer);
}

function enter(identity) {
  become(identity);
  showScreen();
}

function become(identity) {
  me = identity;
  shell?.end();
  shell = me && new Shell(me, showSignIn);
  navigation.hidden = signedIn.hidden = !me;
  // Only the proxy can end a sign-in that it made.
  signOutButton.hidden = !session.token();
  const lines = me ? [me.name, [me.role, me.project].filter(Boolean).join(" · ")] : [];
  update(
    signedIn,
    lines.map((title) => h("div", { title }, title)),
  );
}

function showScreen() {
  const [, name, query] = location.hash.match(/^#\/([^?]+)\??(.*)/) ?? [];
  const screen = SCREENS.find((each) => each.name === name) ?? SCREENS[0];
  const link = (to) =>
    h("a", { href: `#/${to.name}`, "aria-current": to === screen && "page" }, to.title);
  update(navigation, SCREENS.filter((each) => may(me, each.name)).map(link));
  document.title = `${screen.title} · fastproxy`;
  const page = new Page(shell, screen.name, screen.title, query);
  main.replaceChildren(...shell.turnTo(page));
  if (name && name !== screen.name) page.reject(name, "there is no such screen");
  if (page.may(screen.name)) screen.show(page);
  else showLackOf(page, screen);
  shell.draw();
  page.heading.focus();
}

function showLackOf(page, { title }) {
  const hint = `The role ${me.role} does not include ${title}.`;
  page.body.append(h("section.card", empty("You may not see this screen", hint)));
}

function showSignIn(refusal) {
  const unexplained = session.token()
    ? "The gateway does not accept that token."
    : me && "Your sign-in has ended. Reload to sign in again.";
  if (refusal.status === 401) session.end();
  become(null);
  const title = refusal.status === 403 ? "No access" : "Sign in";
  document.title = `${title} · fastproxy`;
  main.replaceChildren(signInForm(title, explainRefusal(refusal, unexplained), enter));
  main.querySelector("input").focus();
}

offerThemes(document.querySelector("#theme"));
signOutButton.onclick = () => {
  session.end();
  identify();
};
addEventListener("hashchange", followAddress);
followAddress();
