// Every action works without this script. It keeps an open page up to date, and shows times in the reader's own zone.
"use strict";

const SECONDS_BETWEEN_LOOKS = 5;
const timeFormat = new Intl.DateTimeFormat(undefined, {
  day: "numeric", month: "short", year: "numeric", hour: "numeric", minute: "2-digit", timeZoneName: "short",
});

function localiseTimes(root) {
  for (const time of root.querySelectorAll("time[datetime]")) {
    time.textContent = timeFormat.format(new Date(time.dateTime));
  }
}

// Only the parts marked `data-live` are replaced, and nobody types in those.
function update(fresh) {
  localiseTimes(fresh);
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (!next || next.innerHTML === part.innerHTML) continue;
    const focused = part.contains(document.activeElement) && document.activeElement.id;
    const isNews = [...next.querySelectorAll("[id]")].some((each) => !document.getElementById(each.id));
    part.replaceChildren(...next.childNodes);
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
    if (isNews) document.getElementById("announce").textContent = `Updated at ${new Date().toLocaleTimeString()}.`;
  }
  document.title = fresh.title;
}

async function look() {
  let isCurrent = false;
  try {
    const response = await fetch(document.body.dataset.refresh, { redirect: "error" });
    if (response.ok) update(new DOMParser().parseFromString(await response.text(), "text/html"));
    isCurrent = response.ok;
  } catch {
    // The server is away, or the login has ended. The page says so until a look succeeds.
  }
  document.getElementById("offline").hidden = isCurrent;
  setTimeout(look, SECONDS_BETWEEN_LOOKS * 1000);
}

localiseTimes(document);
if (document.body.dataset.refresh) setTimeout(look, SECONDS_BETWEEN_LOOKS * 1000);
