"use strict";

const MOST_UNFOLDED = 6;
const POINTER_PX = 28;
const FEWEST_TICKS = 3;
// Of each marker: filled, and hollow.
const GLYPHS = {
  circle: "●○", diamond: "◆◇", square: "■□", "triangle-up": "▲△", "triangle-down": "▼▽", x: "✖✖",
  star: "★☆", hexagram: "✶✡", bowtie: "⧓⋈", cross: "✚✙", pentagon: "⬟⬠", "triangle-right": "►▻",
  "triangle-left": "◄◅", hourglass: "⧗⧖", hexagon: "⬢⬡", "star-diamond": "✦✧",
};
const root = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const figures = all("figure");
const picker = document.getElementById("model");
const isPrinting = () => "printing" in root.dataset;
const isOther = (model) => Boolean(picker?.value && model && model !== picker.value);

// What the reader chose is kept in the history, for when they come back.
const kept = { model: "", dark: null, unfolded: [], views: {}, sorts: {}, ...history.state };
const remember = () => history.replaceState(kept, "");
addEventListener("popstate", remember); // each link to a section makes an entry of its own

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
  const byFinger = matchMedia("(pointer: coarse)").matches;
  const axis = {
    automargin: true, gridcolor: "var(--grid)", linecolor: "var(--grid)", zeroline: false,
    ticklabelstandoff: 4, exponentformat: "none",
  };
  const axes = Object.keys(layout).filter((key) => /^[xy]axis/.test(key)).map((key) => {
    const title = { standoff: 8, font: { size: 12, color: "var(--muted)" }, ...layout[key].title };
    const ticks = layout[key].type === "log" ? logTicks(layout[key]) : {};
    return [key, { ...axis, ...layout[key], ...ticks, title }];
  });
  return {
    margin: { l: 8, r: 16, t: 10, b: 46 },
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "var(--ink)" },
    paper_bgcolor: "var(--card)",
    plot_bgcolor: "var(--card)",
    hovermode: "closest",
    hoverdistance: byFinger ? -1 : POINTER_PX, // a tap takes the nearest point, however far
    showlegend: false,
    dragmode: byFinger ? false : "zoom", // a finger must scroll
    ...layout,
    ...Object.fromEntries(axes),
  };
}

// A log axis has the ticks that were chosen for it, or Plotly's where too few of those are in range.
function logTicks({ tickvals, range = [-Infinity, Infinity] }) {
  const [low, high] = [Math.min(...range), Math.max(...range)];
  const inRange = tickvals.map(Math.log10).filter((tick) => low <= tick && tick <= high);
  return {
    tickmode: inRange.length >= Math.min(FEWEST_TICKS, tickvals.length) ? "array" : "auto",
    nticks: high - low < 1 ? 5 : 3, // more would label every digit of a decade
    tickformat: ",.10~r",
  };
}

function keepTicks(plot) {
  const changes = Object.entries(plot.layout)
    .filter(([, axis]) => axis.type === "log")
    .flatMap(([key, axis]) => Object.entries(logTicks(axis))
      .filter(([name, value]) => axis[name] !== value)
      .map(([name, value]) => [`${key}.${name}`, value]));
  if (changes.length) Plotly.relayout(plot, Object.fromEntries(changes));
}

async function draw(figure) {
  const { data, layout } = chartOf(figure);
  const plot = figure.querySelector(".plot");
  plot.style.height = `${layout.height}px`;
  const names = new Set(data.map((trace) => trace.name).filter(Boolean));
  figure.querySelector(".legend").replaceChildren(
    ...[...names].map((name) => legendEntry(plot, data, name)),
  );
  const traces = data.map((trace) => ({ hoverinfo: trace.hovertext ? "none" : "skip", ...trace }));
  if (layout.yaxis2) traces.push({ yaxis: "y2", x: [], y: [] }); // an unused axis is not drawn
  const drawing = Plotly.newPlot(plot, forPlotly(traces), forPlotly(themed(layout)), {
    displayModeBar: false, showTips: false, doubleClick: "reset",
  });
  for (const svg of all(".main-svg", plot)) { // so that it can shrink to the paper
    svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${layout.height}`);
  }
  await drawing;
  plot.on("plotly_relayout", () => keepTicks(plot));
  plot.on("plotly_hover", (hover) => showFigures(figure, data, hover));
  plot.on("plotly_unhover", hideFigures);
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

// Plotly leaves out a label of its own that is taller than the chart.
const tip = Object.assign(document.createElement("div"), { className: "hovertext", role: "tooltip" });
const hideFigures = () => tip.remove();

function showFigures(figure, data, { points, event }) {
  tip.textContent = points.map(({ curveNumber, pointNumber }) => {
    const { hovertext } = data[curveNumber];
    return Array.isArray(hovertext) ? hovertext[pointNumber] : hovertext;
  }).join("\n");
  figure.append(tip);
  const card = figure.getBoundingClientRect();
  const top = document.querySelector("nav").getBoundingClientRect().bottom;
  const beside = (at, size, least, most) =>
    Math.max(least, at + 14 + size <= most ? at + 14 : at - 14 - size);
  tip.style.left = `${beside(event.clientX, tip.offsetWidth, card.left, card.right) - card.left}px`;
  tip.style.top = `${beside(event.clientY, tip.offsetHeight, top, innerHeight) - card.top}px`;
}

// A finger cannot hover, so a tap shows the nearest point's figures until the next tap.
function showTapped({ pointerType, target, clientX, clientY }) {
  if (pointerType === "mouse") return;
  hideFigures();
  const plot = target.closest("[data-drawn] .plot");
  if (!plot) return;
  Plotly.Fx.unhover(plot); // or the same point would not count again
  const area = plot.querySelector(".nsewdrag");
  const { left, right, top, bottom } = area.getBoundingClientRect();
  const within = (at, least, most) => Math.min(Math.max(at, least + 2), most - 2);
  const at = { clientX: within(clientX, left, right), clientY: within(clientY, top, bottom) };
  area.dispatchEvent(new MouseEvent("mousemove", at));
}

// Plotly would count a touch and the click that follows it as two, so it gets neither.
function keepFromPlotly(event) {
  if (!event.target.closest(".plot")) return;
  event.stopPropagation();
  if (event.type === "touchend" && event.cancelable) event.preventDefault();
}

addEventListener("pointerup", showTapped);
addEventListener("touchstart", keepFromPlotly, { capture: true });
addEventListener("touchend", keepFromPlotly, { capture: true });

// A page may hold hundreds of charts, so each is drawn as it comes near.
const nearing = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    nearing.unobserve(target);
    draw(target);
  }
}, { rootMargin: "400px" });

function drawAgain(figure) {
  if (isPrinting()) return;
  delete figure.dataset.drawn;
  nearing.observe(figure);
}

const resizing = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    if (Number(target.dataset.width) !== contentRect.width) drawAgain(target);
    target.dataset.width = contentRect.width;
  }
});

for (const [number, figure] of figures.entries()) {
  const views = figure.querySelector("select");
  if (views?.options[kept.views[number]]) views.selectedIndex = kept.views[number];
  views?.addEventListener("change", () => {
    kept.views[number] = views.selectedIndex;
    remember();
    draw(figure);
  });
  figure.querySelector(".plot").style.height = `${chartOf(figure).layout.height}px`;
  resizing.observe(figure);
}

// Light and dark

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function showTheme() {
  root.dataset.theme = kept.dark ?? prefersDark.matches ? "dark" : "light";
  figures.forEach(drawAgain);
}

prefersDark.onchange = showTheme;
document.getElementById("theme").onclick = () => {
  kept.dark = root.dataset.theme !== "dark";
  remember();
  showTheme();
};
showTheme();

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
  all("table", section).forEach(sort);
  const items = all("[data-model]", section);
  for (const item of items) item.hidden = isFilteredOut(item);
  for (const sheet of all(".sheet", section)) sheet.hidden = !sheet.querySelector("tbody tr:not([hidden])");
  section.hidden = !section.querySelector(":is(.cards, .parts) > :not([hidden])");
  document.querySelector(`nav a[href="#${section.id}"]`).hidden = section.hidden;
  const shown = all(".folds:not([hidden])", section);
  const folded = kept.unfolded.includes(section.id) || isPrinting() ? [] : shown.slice(MOST_UNFOLDED);
  for (const item of folded) item.hidden = true;
  const button = section.querySelector(".unfold");
  button.hidden = !folded.length;
  button.textContent = `Show ${folded.length} more`;
}

for (const section of all("section")) {
  section.querySelector(".unfold").onclick = () => {
    kept.unfolded.push(section.id);
    remember();
    show(section);
  };
}

function filter() {
  kept.model = picker?.value;
  remember();
  all("section").forEach(show);
  figures.filter((figure) => modelsDrawn.get(figure).length).forEach(drawAgain);
}

if (picker) picker.value = kept.model;
if (picker?.selectedIndex < 0) picker.value = ""; // the page was written again, without that model
picker?.addEventListener("change", filter);
filter();

// Paper: light, with nothing folded away and every chart drawn

function setPrinting(printing) {
  if (printing === isPrinting()) return;
  root.toggleAttribute("data-printing", printing);
  for (const details of all(printing ? "details:not([open])" : "details[data-for-print]")) {
    details.open = details.toggleAttribute("data-for-print", printing);
  }
  all("section").forEach(show);
  if (printing) all("figure:not([hidden])").forEach(draw);
  else figures.forEach(drawAgain);
}

addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));
const onPaper = matchMedia("print");
onPaper.onchange = () => setPrinting(onPaper.matches);
setPrinting(onPaper.matches);

// Tables

// Its columns and directions, in the order of choosing, since each sort keeps the last among equals.
function sortsOf(table) {
  const section = table.closest("section");
  const name = `${section.querySelector("h2").textContent} ${all("table", section).indexOf(table)}`;
  return kept.sorts[name] ??= [];
}

function sort(table) {
  const headers = all("th", table);
  const words = new Intl.Collator("en", { numeric: true });
  for (const [column, direction] of sortsOf(table)) {
    const header = headers.find(({ dataset }) => dataset.column === column);
    if (!header) continue;
    for (const each of headers) each.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    const keyed = [...table.tBodies[0].rows].map((row) => {
      const { dataset, textContent: text } = row.cells[header.cellIndex];
      return { row, text, number: parseFloat(dataset.order ?? text.replaceAll(",", "")) };
    });
    keyed.sort((a, b) => {
      if (!header.matches(".n")) return direction * words.compare(a.text, b.text);
      return isNaN(a.number) - isNaN(b.number) || direction * (a.number - b.number) || 0; // blanks last
    });
    table.tBodies[0].append(...keyed.map(({ row }) => row));
  }
}

function sortBy(header) {
  const table = header.closest("table");
  const { column } = header.dataset;
  const sorts = sortsOf(table);
  const earlier = sorts.findIndex(([name]) => name === column);
  if (earlier >= 0) sorts.splice(earlier, 1);
  sorts.push([column, header.getAttribute("aria-sort") === "ascending" ? -1 : 1]);
  remember();
  sort(table);
}

addEventListener("click", ({ target }) => target.closest("th") && sortBy(target.closest("th")));

// On a narrow screen, the foremost columns follow the names.
const narrow = matchMedia("screen and (max-width: 899px)");
const asWritten = new Map(all("table:has([data-foremost])").map((table) => [table, all("th", table)]));

function arrangeColumns() {
  for (const [table, headers] of asWritten) {
    const foremost = all("th[data-foremost]", table).sort((a, b) => a.dataset.foremost - b.dataset.foremost);
    const first = narrow.matches ? [...headers.slice(0, table.dataset.names), ...foremost] : [];
    const places = [...new Set([...first, ...headers])].map(({ cellIndex }) => cellIndex);
    for (const row of table.rows) row.append(...places.map((place) => row.cells[place]));
  }
}

narrow.onchange = arrangeColumns;
if (narrow.matches) arrangeColumns();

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
