"use strict";

// This script reads and writes text from the log only through `textContent`, so a file's name cannot become markup.
const tip = document.getElementById("tip");
let lit = [];

function light(job) {
  if (lit[0]?.dataset.job === job) return;
  for (const element of lit) element.classList.remove("lit");
  lit = job === undefined ? [] : [...document.querySelectorAll(`[data-job="${job}"]`)];
  for (const element of lit) element.classList.add("lit");
}

function describe(job) {
  if (job === undefined) return [];
  const cells = document.getElementById(`job${job}`).cells;
  const [name, ran, paused, peak, step] = [...cells].map((cell) => cell.textContent);
  return [name, peak && `peak ${peak}${step && ` in ${step}`}`, `ran ${ran}${paused && `, paused ${paused}`}`];
}

document.addEventListener("pointermove", ({ target, clientX, clientY }) => {
  const job = target.closest?.("[data-job]")?.dataset.job;
  light(job);
  const lines = target.closest?.("svg") ? [...describe(job), target.dataset.tip].filter(Boolean) : [];
  tip.hidden = lines.length === 0;
  tip.textContent = lines.join("\n");
  const { clientWidth, clientHeight } = document.documentElement;
  const below = clientY + 16 + tip.offsetHeight < clientHeight;
  tip.style.left = `${Math.max(0, Math.min(clientX + 12, clientWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${below ? clientY + 16 : clientY - 12 - tip.offsetHeight}px`;
});

document.getElementById("filter")?.addEventListener("input", ({ target }) => {
  const wanted = target.value.toLowerCase();
  for (const row of document.querySelectorAll("#all tbody tr")) {
    row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
  }
});

// On the page of several builds, each build's frame is as high as the page inside it.
for (const frame of document.querySelectorAll("iframe")) {
  const fit = () => {
    const { body } = frame.contentDocument;
    if (!body || !frame.parentElement.open) return;
    new frame.contentWindow.ResizeObserver(() => (frame.style.height = `${body.offsetHeight + 1}px`)).observe(body);
  };
  frame.addEventListener("load", fit);
  frame.parentElement.addEventListener("toggle", fit);
}
