const THEME_KEY = "fastproxy-theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

export function offerThemes(toggle) {
  const system = () => (systemIsDark.matches ? "dark" : "light");
  const current = () => localStorage.getItem(THEME_KEY) ?? system();
  const other = () => (current() === "dark" ? "light" : "dark");

  function apply() {
    document.documentElement.dataset.theme = current();
    toggle.textContent = other() === "dark" ? "Dark" : "Light";
    toggle.setAttribute("aria-label", `Switch to the ${other()} theme`);
    dispatchEvent(new Event("themechange"));
  }

  toggle.onclick = () => {
    if (other() === system()) localStorage.removeItem(THEME_KEY);
    else localStorage.setItem(THEME_KEY, other());
    apply();
  };
  systemIsDark.onchange = apply;
  apply();
}
