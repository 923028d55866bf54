// Pages work without this script. It adds the theme switch, the search key and live updates.
// @ts-check
"use strict";

const pollMillis = 3000;

/** @returns {string | null} */
function savedTheme() {
  try {
    return localStorage.getItem("theme");
  } catch {
    return null; // Storage is blocked.
  }
}

/** @returns {void} */
function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  try {
    localStorage.setItem("theme", root.dataset.theme);
  } catch {
    // The choice then lasts for this page only.
  }
}

/** @type {Map<string, string>} What the server last sent for each live region. */
const lastSent = new Map();

/**
 * Swaps in a region that changed, keeping what the reader opened and focused. A selection holds it still.
 * @param {Element} fresh
 * @returns {void}
 */
function refresh(fresh) {
  const shown = document.getElementById(fresh.id);
  const selection = getSelection();
  if (!shown || lastSent.get(fresh.id) === fresh.innerHTML || (selection && !selection.isCollapsed && shown.contains(selection.anchorNode))) {
    return;
  }
  lastSent.set(fresh.id, fresh.innerHTML);
  for (const details of fresh.querySelectorAll("details")) {
    const old = document.getElementById(details.id);
    details.open = old instanceof HTMLDetailsElement ? old.open : details.open;
  }
  /** @type {(element: Element | null) => string | null | undefined} */
  const identity = (element) => element?.getAttribute("href") ?? element?.parentElement?.id;
  const focused = shown.contains(document.activeElement) ? identity(document.activeElement) : null;
  shown.replaceChildren(...fresh.childNodes);
  const successor = [...shown.querySelectorAll("a, summary")].find((element) => focused && identity(element) === focused);
  if (successor instanceof HTMLElement) {
    successor.focus({ preventScroll: true });
  }
}

/** @returns {Promise<void>} */
async function poll() {
  const light = document.getElementById("live");
  if (!document.hidden && light) {
    const reply = await fetch(location.href).catch(() => null);
    const live = reply !== null && reply.ok && !reply.redirected;
    if (live) {
      const page = new DOMParser().parseFromString(await reply.text().catch(() => ""), "text/html");
      page.querySelectorAll("[data-live]").forEach(refresh);
    }
    if (live === light.classList.contains("stale")) {
      light.classList.toggle("stale", !live);
      light.textContent = live ? "Live" : "Not updating: reload the page";
    }
  }
  setTimeout(poll, pollMillis);
}

// This runs before the first paint, so the page never flashes in the other theme.
document.documentElement.dataset.theme = savedTheme() ?? "";

addEventListener("keydown", (event) => {
  const typing = event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
  if (event.key === "/" && !typing && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    document.getElementById("search")?.focus();
  }
});

// Empty filters stay out of the address, which people share.
addEventListener("formdata", (event) => {
  const { formData } = /** @type {FormDataEvent} */ (event);
  [...formData].filter(([, value]) => value === "").forEach(([name]) => formData.delete(name));
}, true);

addEventListener("DOMContentLoaded", () => {
  document.getElementById("theme")?.addEventListener("click", switchTheme);
  document.querySelectorAll("[data-live]").forEach((region) => lastSent.set(region.id, region.innerHTML));
  if (document.querySelector("[data-retry]")) {
    setTimeout(() => location.reload(), pollMillis);
  } else if (document.getElementById("live")) {
    setTimeout(poll, pollMillis);
  }
});
