// Pages work without this script. It keeps them current, shows times in the reader's zone, and helps with forms.

const second = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const day = { month: "short", day: "numeric" };
const formats = Object.fromEntries(
  Object.entries({
    full: { ...day, ...second },
    short: { ...day, ...second, second: undefined },
    clock: { ...second, fractionalSecondDigits: 3 },
  }).map(([name, options]) => [name, new Intl.DateTimeFormat(undefined, options)]),
);

function prepare(main) {
  for (const time of main.querySelectorAll("time")) {
    time.textContent = formats[time.dataset.style].format(new Date(time.dateTime));
  }
  if (main.dataset.live) identify(main);
}

// Gives an id to whatever can hold the focus, a tick or typing, so that a refresh never takes one for another.
function identify(main) {
  const counts = new Map();
  for (const control of main.querySelectorAll("a, button, input, select, summary, textarea")) {
    if (control.id) continue;
    const subject = control.matches("button, [type=checkbox], [type=radio]") ? control.value : control.getAttribute("href");
    const key = [control.closest("[id]").id, control.localName, control.name, subject].join("|");
    counts.set(key, (counts.get(key) ?? 0) + 1);
    control.id = `${key}|${counts.get(key)}`;
  }
}

function offerBulkActions() {
  for (const button of document.querySelectorAll("[data-needs-ticks]")) {
    button.disabled = !button.form.querySelector("input[name]:checked");
  }
}

function isTheReaders(attribute, element) {
  if (attribute === "value") return element.matches("textarea, input:not([type=hidden])");
  return ["open", "aria-busy", "checked", "selected"].includes(attribute);
}

// Changes only what differs, so that the focus, open steps, ticks and typed text stay.
function update(main, fresh) {
  const focused = document.activeElement.id;
  prepare(fresh);
  Idiomorph.morph(main, fresh, { callbacks: { beforeAttributeUpdated: (name, element) => !isTheReaders(name, element) } });
  // Some browsers take the focus from a row that moves.
  if (document.activeElement === document.body) document.getElementById(focused)?.focus({ preventScroll: true });
  offerBulkActions();
}

// Gives the id of the banner that says why the page is out of date, if it is.
async function refresh(main) {
  try {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(30_000) });
    if (!answer.ok) return answer.status === 401 ? "signed-out" : "stale";
    const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
    document.title = fresh.title;
    update(main, fresh.querySelector("main"));
  } catch {
    return "stale";
  }
}

async function keepCurrent(main) {
  let took = 0;
  // The answer to a form stays as it was given.
  while (main.dataset.live && !location.pathname.startsWith("/answers/")) {
    // A large run's page takes a while to make, which is time that its worker doesn't have.
    await new Promise((wake) => setTimeout(wake, Math.max(1000 * main.dataset.live, Math.min(10_000, 5 * took))));
    if (document.hidden) continue;
    const began = performance.now();
    const trouble = await refresh(main);
    for (const id of ["stale", "signed-out"]) document.getElementById(id).hidden = id !== trouble;
    took = performance.now() - began;
  }
}

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-all]")) {
    for (const box of target.form.querySelectorAll("[type=checkbox]")) box.checked = target.checked;
  }
  offerBulkActions();
});

document.addEventListener("click", (event) => {
  if (event.target.matches("[data-back]") && history.length > 1) {
    event.preventDefault();
    history.back();
  }
});

document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.target.hasAttribute("aria-busy")) event.preventDefault();
  event.target.setAttribute("aria-busy", "true");
});

addEventListener("pageshow", () => {
  for (const form of document.forms) form.removeAttribute("aria-busy");
  offerBulkActions();
});

// A notice is said once: it must not come back with a reload or a shared link.
const address = new URL(location.href);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done");
  history.replaceState(null, "", address);
}

const main = document.querySelector("main");
prepare(main);
keepCurrent(main);
