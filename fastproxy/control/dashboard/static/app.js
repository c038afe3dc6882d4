import { session } from "./api.js";
import { h, update } from "./dom.js";
import { Page } from "./page.js";
import { showFleet } from "./screens/fleet.js";
import { showHistory } from "./screens/history.js";
import { showKeys } from "./screens/keys.js";
import { showOverview } from "./screens/overview.js";
import { showRequests } from "./screens/requests.js";
import { showRouting } from "./screens/routing.js";
import { signInForm } from "./screens/sign-in.js";
import { showSpend } from "./screens/spend.js";
import { offerThemes } from "./theme.js";

const SCREENS = [
  { name: "overview", title: "Overview", show: showOverview },
  { name: "spend", title: "Spend", show: showSpend },
  { name: "fleet", title: "Fleet", show: showFleet },
  { name: "requests", title: "Requests", show: showRequests },
  { name: "routing", title: "Routing", show: showRouting },
  { name: "history", title: "History", show: showHistory },
  { name: "keys", title: "Keys", show: showKeys },
];

const main = document.querySelector("main");
const navigation = document.querySelector("nav");
const signOutButton = document.querySelector("#sign-out");
let page;

function takeTokenFromAddress() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (!token) return;
  session.begin(token);
  history.replaceState(null, "", "#/overview");
}

function render(signInMessage) {
  takeTokenFromAddress();
  page?.leave();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  signOutButton.hidden = navigation.hidden = !session.token();
  if (session.token()) showScreen();
  else showSignIn(signInMessage);
}

function showScreen() {
  const [, name, query] = location.hash.match(/^#\/(\w+)\??(.*)/) ?? [];
  const screen = SCREENS.find((each) => each.name === name) ?? SCREENS[0];
  const link = (to) =>
    h("a", { href: `#/${to.name}`, "aria-current": to === screen && "page" }, to.title);
  update(navigation, SCREENS.map(link));
  document.title = `${screen.title} · fastproxy`;
  page = new Page(screen.name, screen.title, query, () =>
    signOut("The gateway does not accept that token."),
  );
  main.replaceChildren(...page.nodes);
  screen.show(page);
  page.heading.focus();
}

function showSignIn(message) {
  document.title = "Sign in · fastproxy";
  main.replaceChildren(signInForm(message, render));
  main.querySelector("input").focus();
}

function signOut(message) {
  session.end();
  render(message);
}

offerThemes(document.querySelector("#theme"));
signOutButton.onclick = () => signOut();
addEventListener("hashchange", () => render());
render();
