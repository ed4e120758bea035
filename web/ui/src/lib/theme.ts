export const THEMES = ["system", "light", "dark"];

export function storedTheme(): string {
  return localStorage.getItem("theme") ?? "system";
}

export function applyStoredTheme(): void {
  document.documentElement.dataset.theme = storedTheme();
}

export function chooseTheme(theme: string): void {
  localStorage.setItem("theme", theme);
  applyStoredTheme();
}
