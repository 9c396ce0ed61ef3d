const THEME_STORAGE_KEY = "graphport.theme";
const { dataset } = document.documentElement;

dataset.theme = localStorage.getItem(THEME_STORAGE_KEY) ?? "system";

/** Switches between following the system theme and overriding it with the opposite theme. */
export function toggleTheme(): void {
  const oppositeTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  dataset.theme = dataset.theme === oppositeTheme ? "system" : oppositeTheme;
  localStorage.setItem(THEME_STORAGE_KEY, dataset.theme);
}
