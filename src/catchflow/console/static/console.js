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

function prepare(root) {
  for (const time of root.querySelectorAll("time")) {
    time.textContent = formats[time.dataset.style].format(new Date(time.dateTime));
  }
}

function offerBulkActions() {
  for (const button of document.querySelectorAll("[data-needs-ticks]")) {
    button.disabled = !button.form.querySelector("input[name]:checked");
  }
}

// Changes only what differs, so that the focus, open steps, selections and typed text stay.
function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "aria-busy" || old.getAttribute(name) === value) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const [olds, news] = [[...old.childNodes], [...fresh.childNodes]];
  news.forEach((node, n) => (olds[n] ? patch(olds[n], node) : old.append(node)));
  olds.slice(news.length).forEach((node) => node.remove());
}

async function keepCurrent(main) {
  let took = 0;
  while (main.dataset.live) {
    // A large run's page takes a while to make, which is time that its worker doesn't have.
    await new Promise((wake) => setTimeout(wake, Math.max(1000 * main.dataset.live, Math.min(10_000, 5 * took))));
    if (document.hidden) continue;
    const began = performance.now();
    let isStale = false;
    try {
      const answer = await fetch(location.href, { signal: AbortSignal.timeout(30_000) });
      if (!answer.ok) throw new Error(answer.statusText);
      const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
      prepare(fresh);
      document.title = fresh.title;
      patch(main, fresh.querySelector("main"));
      offerBulkActions();
    } catch {
      isStale = true;
    }
    document.getElementById("stale").hidden = !isStale;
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

prepare(document);
keepCurrent(document.querySelector("main"));
