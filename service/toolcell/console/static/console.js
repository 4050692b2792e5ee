// Every page works without this. It keeps pages current, and gives the approver keys.

const REFRESH_MS = 2000;
const SETTLE_MS = 600;
const followed = document.querySelector("[data-follow]");
const live = document.querySelector("[data-live]");
const badge = document.querySelector("[data-count]");
const title = document.title;
let pointedAt = -Infinity;
document.addEventListener("pointermove", () => (pointedAt = performance.now()));

async function get(address) {
  const response = await fetch(address, { headers: { "Toolcell-Refresh": "1" } });
  // The sign-in has ended. Other pages stay, since they may hold something half typed.
  if (response.redirected && live) location.assign(response.url);
  if (!response.ok || response.redirected) throw new Error(`${address}: ${response.status}`);
  return response;
}

async function refresh() {
  badge.textContent = await (await get(badge.dataset.count)).json();
  document.title = badge.textContent ? `(${badge.textContent}) ${title}` : title;
  if (document.hidden) return;
  if (followed) await follow(followed.dataset);
  if (!live) return;
  const html = await (await get(live.dataset.live)).text();
  const fresh = new DOMParser().parseFromString(html, "text/html").querySelector("[data-live]");
  // A row must not move, or become another, under a pointer that is about to press it.
  const aiming = performance.now() - pointedAt < 5 * REFRESH_MS ? "li:hover" : "form:hover";
  if (fresh.innerHTML === live.innerHTML || live.querySelector(aiming)) return;
  const focused = live.contains(document.activeElement) && document.activeElement.href;
  live.replaceChildren(...fresh.childNodes);
  if (focused) [...live.querySelectorAll("a")].find((link) => link.href === focused)?.focus();
}

async function follow({ follow: address, progress }) {
  if ((await (await get(`${address}/progress`)).json()) === progress) return;
  if (document.body.dataset.sent) return; // this page's own answer is on its way
  // A reload drops the focus, and the next "a" of a reason for denying would press Approve.
  if (document.activeElement.matches("input, textarea")) return;
  document.dispatchEvent(new Event("keep-drafts"));
  location.replace(address);
}

async function keepCurrent() {
  const failed = await refresh().then(() => false, () => true);
  document.body.classList.toggle("offline", failed);
  setTimeout(keepCurrent, live || followed ? REFRESH_MS : 5 * REFRESH_MS);
}

if (badge) keepCurrent();

// Each key that a page names in `aria-keyshortcuts` presses, follows or focuses its element.
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") return document.activeElement.blur();
  const modified = event.ctrlKey || event.metaKey || event.altKey;
  if (modified || event.repeat || event.target.matches("input, textarea, select")) return;
  const target = document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
  if (!target) return;
  event.preventDefault();
  if (target.matches("textarea")) target.focus();
  else target.click();
});

// After an answer the next approval takes its place, and a double tap must not answer that too.
if (followed && document.querySelector("main > [role=status]")) {
  for (const button of followed.querySelectorAll("button")) {
    button.disabled = true;
    setTimeout(() => (button.disabled = false), SETTLE_MS);
  }
}

// A drawing that is wider than the page starts with its subject in the middle.
const subject = document.querySelector(".canvas [aria-current]");
if (subject) {
  const canvas = subject.closest(".canvas");
  const [item, view] = [subject, canvas].map((each) => each.getBoundingClientRect());
  canvas.scrollLeft = item.x - view.x - (view.width - item.width) / 2;
}
