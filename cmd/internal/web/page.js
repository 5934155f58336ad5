"use strict";
// Everything from a record goes into the page as text, never as markup.

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function showList(jobs, chosen) {
  byId("jobs").replaceChildren(...jobs.slice().reverse().map((job) => {
    const link = element("a", "", element("span", "", `${job.id} ${job.name}`), element("span", job.state, job.state),
      element("small", "", job.backend), element("small", "", `${job.acquired}/${job.needed}`));
    link.href = `#${job.id}`;
    if (job.id === chosen) link.setAttribute("aria-current", "page");
    return link;
  }));
}

// ranksByHost places the running steps' ranks, or the last step's if none is running.
function ranksByHost(steps) {
  const active = steps.filter((step) => ["starting", "running"].includes(step.state));
  const ranks = new Map();
  for (const step of active.length ? active : steps.filter((s) => s.started).slice(-1)) {
    let rank = 0;
    for (const host of step.hosts ?? []) {
      if (!ranks.has(host.name)) ranks.set(host.name, []);
      for (let i = 0; i < host.slots; i++) ranks.get(host.name).push({ step: step.id, rank: rank++ });
    }
  }
  return ranks;
}

function showHosts(job) {
  const ranks = ranksByHost(job.steps ?? []);
  byId("hosts").replaceChildren(...job.hosts.slice(0, 500).map((host) => {
    const slots = Array.from({ length: Math.min(host.slots, 512) }, (_, i) => {
      const used = ranks.get(host.name)?.[i];
      if (!used) return element("span", "slot");
      const slot = element("span", "slot used", used.rank);
      slot.style.setProperty("--hue", (150 + 65 * used.step) % 360);
      slot.title = `rank ${used.rank} of step ${used.step}`;
      return slot;
    });
    return element("section", "host", host.name, element("div", "", ...slots));
  }));
  if (!job.hosts.length) byId("hosts").textContent = "None.";
}

function showJob(job) {
  byId("job").hidden = false;
  byId("title").replaceChildren(`Job ${job.id}, ${job.name}: `, element("span", job.state, job.state + (job.exit_code ? ` (${job.exit_code})` : "")));
  byId("request").textContent = `${job.backend}: ${job.request}`;
  byId("progress").value = job.progress;
  byId("acquired").textContent = `acquired ${job.acquired}/${job.needed}`;
  byId("reason").textContent = [job.reason, job.hint].filter(Boolean).join(". Hint: ");
  showHosts(job);
  const output = byId("output");
  const atEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 5;
  output.textContent = job.tail || "Nothing yet.";
  if (atEnd) output.scrollTop = output.scrollHeight;
  byId("timeline").replaceChildren(...job.timeline.map((moment) =>
    element("tr", "", element("td", "", new Date(moment.time).toLocaleTimeString()), element("td", "", moment.text))));
}

const shown = new Map();

// update draws only what has changed, so that a selection survives.
async function update(path, key, draw) {
  const response = await fetch(path + location.search);
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  const value = JSON.parse(text);
  if (shown.get(key) !== location.hash + text) draw(value);
  shown.set(key, location.hash + text);
  return value;
}

async function refresh() {
  const chosen = (jobs) => location.hash.slice(1) || jobs.at(-1)?.id;
  try {
    const jobs = await update("jobs", "list", (all) => showList(all, chosen(all)));
    byId("notice").textContent = jobs.length ? "" : "No jobs yet.";
    if (chosen(jobs)) await update(`jobs/${encodeURIComponent(chosen(jobs))}`, "job", showJob);
  } catch (error) {
    byId("notice").textContent = error instanceof TypeError ? "mpiyarn web has stopped." : error.message;
  }
}

addEventListener("hashchange", refresh);
(async function poll() {
  await refresh();
  setTimeout(poll, 1000);
})();
