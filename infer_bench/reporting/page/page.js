"use strict";

const MOST_UNFOLDED = 6;
const FINGER_PX = 28;
// Of each marker: filled, and hollow.
const GLYPHS = {
  circle: "●○", diamond: "◆◇", square: "■□", "triangle-up": "▲△", "triangle-down": "▼▽", x: "✖✖",
  star: "★☆", hexagram: "✶✡", bowtie: "⧓⋈", cross: "✚✙", pentagon: "⬟⬠", "triangle-right": "►▻",
  "triangle-left": "◄◅", hourglass: "⧗⧖", hexagon: "⬢⬡",
};
const root = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const figures = all("figure");
const picker = document.getElementById("model");
const isOther = (model) => Boolean(picker?.value && model && model !== picker.value);

// Charts

// Plotly knows no CSS variables, and takes text for markup.
function forPlotly(value, key = "") {
  if (Array.isArray(value)) return value.map((item) => forPlotly(item, key));
  if (value && typeof value === "object") {
    return Object.fromEntries(Object.entries(value).map(([k, item]) => [k, forPlotly(item, k)]));
  }
  if (typeof value !== "string") return value;
  if (key.endsWith("color") && value.startsWith("var(")) {
    return getComputedStyle(root).getPropertyValue(value.slice(4, -1)).trim();
  }
  const entities = { "&": "&amp;", "<": "&lt;", ">": "&gt;", "\n": "<br>" };
  return value.replace(/[&<>\n]/g, (char) => entities[char]);
}

function chartOf(figure) {
  const view = figure.querySelector("select")?.selectedIndex ?? 0;
  const { data, layout } = JSON.parse(all("script", figure)[view].textContent);
  return { data: data.filter((trace) => !isOther(trace.meta)), layout };
}

function themed(layout) {
  const axis = {
    automargin: true, gridcolor: "var(--grid)", linecolor: "var(--grid)", zeroline: false,
    ticklabelstandoff: 4, exponentformat: "none",
  };
  const axes = Object.keys(layout).filter((key) => /^[xy]axis/.test(key)).map((key) => {
    const title = { standoff: 8, font: { size: 12, color: "var(--muted)" }, ...layout[key].title };
    return [key, { ...axis, ...layout[key], title }];
  });
  return {
    margin: { l: 8, r: 16, t: 10, b: 46 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "var(--ink)" },
    paper_bgcolor: "var(--card)",
    plot_bgcolor: "var(--card)",
    hovermode: "closest",
    hoverdistance: FINGER_PX,
    hoverlabel: {
      align: "left", bgcolor: "var(--card)", bordercolor: "var(--muted)",
      font: { size: 12, color: "var(--ink)" },
    },
    showlegend: false,
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger must scroll
    ...layout,
    ...Object.fromEntries(axes),
  };
}

async function draw(figure) {
  const { data, layout } = chartOf(figure);
  const plot = figure.querySelector(".plot");
  plot.style.height = `${layout.height}px`;
  const names = new Set(data.map((trace) => trace.name).filter(Boolean));
  figure.querySelector(".legend").replaceChildren(
    ...[...names].map((name) => legendEntry(plot, data, name)),
  );
  const traces = data.map((trace) => ({ hoverinfo: "text", ...trace }));
  if (layout.yaxis2) traces.push({ yaxis: "y2", x: [], y: [] }); // an unused axis is not drawn
  await Plotly.newPlot(plot, forPlotly(traces), forPlotly(themed(layout)), {
    displayModeBar: false, showTips: false,
  });
  figure.dataset.drawn = "";
}

// Plotly's own legend would take a narrow chart's room, and cut long names.
function legendEntry(plot, data, name) {
  const indices = [...data.keys()].filter((index) => data[index].name === name);
  const trace = data[indices[0]];
  const symbols = indices.flatMap((index) => data[index].marker?.symbol ?? "circle");
  const hollow = symbols.every((symbol) => symbol.endsWith("-open"));
  const entry = document.createElement("button");
  const mark = document.createElement("i");
  mark.textContent = GLYPHS[symbols[0].replace("-open", "")][Number(hollow)];
  mark.style.color = trace.marker?.color ?? trace.line?.color;
  entry.append(mark, trace.name);
  entry.setAttribute("aria-pressed", true);
  entry.onclick = () => {
    const visible = entry.getAttribute("aria-pressed") === "false";
    entry.setAttribute("aria-pressed", visible);
    Plotly.restyle(plot, { visible }, indices);
  };
  return entry;
}

// A finger cannot hover, so a tap shows the nearest point's figures until the next tap.
function showTapped({ pointerType, target, clientX, clientY }) {
  if (pointerType === "mouse") return;
  for (const plot of all(".plot:has(.hovertext)")) Plotly.Fx.unhover(plot);
  const plot = target.closest("[data-drawn] .plot");
  if (!plot) return;
  const area = plot.querySelector(".nsewdrag").getBoundingClientRect();
  const within = (at, size) => Math.min(Math.max(at, 1), size - 1);
  const at = { xpx: within(clientX - area.left, area.width), ypx: within(clientY - area.top, area.height) };
  Plotly.Fx.hover(plot, at, "xy");
}

addEventListener("pointerup", showTapped);

// A page may hold hundreds of charts, so each is drawn as it comes near.
const nearing = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    nearing.unobserve(target);
    draw(target);
  }
}, { rootMargin: "400px" });

function drawAgain(figure) {
  delete figure.dataset.drawn;
  nearing.observe(figure);
}

const resizing = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    if (Number(target.dataset.width) !== contentRect.width) drawAgain(target);
    target.dataset.width = contentRect.width;
  }
});

for (const figure of figures) {
  figure.querySelector(".plot").style.height = `${chartOf(figure).layout.height}px`;
  figure.querySelector("select")?.addEventListener("change", () => draw(figure));
  resizing.observe(figure);
}
addEventListener("beforeprint", () => all("figure:not([hidden], [data-drawn])").forEach(draw));

// Light and dark

function setTheme(dark) {
  root.dataset.theme = dark ? "dark" : "light";
  figures.forEach(drawAgain);
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => setTheme(prefersDark.matches);
document.getElementById("theme").onclick = () => setTheme(root.dataset.theme !== "dark");
root.dataset.theme = prefersDark.matches ? "dark" : "light";

// One model or all, and long sections folded

const forAllModels = new Map(all("section:has(template) .parts").map((parts) => [parts, parts.innerHTML]));
const modelsDrawn = new Map(figures.map((figure) => [
  figure, chartOf(figure).data.map((trace) => trace.meta).filter(Boolean),
]));

function isFilteredOut(item) {
  const { model, menu } = item.dataset;
  if (menu === (picker?.value ? "all" : "one")) return true;
  const models = modelsDrawn.get(item) ?? [];
  return models.length ? models.every(isOther) : isOther(model);
}

function show(section) {
  const parts = section.querySelector(".parts");
  if (forAllModels.has(parts)) {
    const own = all("template", section).find(({ dataset }) => dataset.for === picker.value);
    parts.innerHTML = own?.innerHTML ?? forAllModels.get(parts);
  }
  const items = all("[data-model]", section);
  for (const item of items) item.hidden = isFilteredOut(item);
  for (const sheet of all(".sheet", section)) sheet.hidden = !sheet.querySelector("tbody tr:not([hidden])");
  section.hidden = !section.querySelector(":is(.cards, .parts) > :not([hidden])");
  document.querySelector(`nav a[href="#${section.id}"]`).hidden = section.hidden;
  const shown = all(".folds:not([hidden])", section);
  const folded = "unfolded" in section.dataset ? [] : shown.slice(MOST_UNFOLDED);
  for (const item of folded) item.hidden = true;
  const button = section.querySelector(".unfold");
  button.hidden = !folded.length;
  button.textContent = `Show ${folded.length} more`;
}

for (const section of all("section")) {
  section.querySelector(".unfold").onclick = () => {
    section.dataset.unfolded = "";
    show(section);
  };
}

// The browser would restore the menu and tell nobody, so the page keeps the choice itself.
const remember = () => history.replaceState({ model: picker?.value }, "");

function filter() {
  all("section").forEach(show);
  figures.filter((figure) => modelsDrawn.get(figure).length).forEach(drawAgain);
  remember();
}

if (picker) picker.value = history.state?.model ?? "";
if (picker?.selectedIndex < 0) picker.value = ""; // the page was written again, without that model
picker?.addEventListener("change", filter);
addEventListener("hashchange", remember);
filter();

// Tables

function sortBy(header) {
  const direction = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const each of header.parentNode.children) each.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  const body = header.closest("table").tBodies[0];
  const words = new Intl.Collator("en", { numeric: true });
  const keyed = [...body.rows].map((row) => {
    const { dataset, textContent } = row.cells[header.cellIndex];
    return { row, text: textContent, number: parseFloat(dataset.order ?? textContent) };
  });
  keyed.sort((a, b) => {
    if (!header.matches(".n")) return direction * words.compare(a.text, b.text);
    return isNaN(a.number) - isNaN(b.number) || direction * (a.number - b.number) || 0; // blanks last
  });
  body.append(...keyed.map(({ row }) => row));
}

addEventListener("click", ({ target }) => target.closest("th") && sortBy(target.closest("th")));

// The columns of names stay in view, each to the right of those before it.
const pinning = new ResizeObserver((entries) => {
  for (const table of new Set(entries.map(({ target }) => target.closest("table")))) {
    let left = 0;
    for (const header of all("th", table).slice(0, table.dataset.names)) {
      table.style.setProperty(`--left-${header.cellIndex}`, `${left}px`);
      left += header.getBoundingClientRect().width;
    }
  }
});

for (const table of all("table[data-names]")) {
  table.style.setProperty("--names", table.dataset.names);
  for (const header of all("th", table).slice(0, table.dataset.names)) pinning.observe(header);
}
