"use strict";

const MOST_UNFOLDED = 6;
const GLYPHS = {
  "circle-open": "○", diamond: "◆", square: "■", "triangle-up": "▲", "triangle-down": "▼", x: "✖",
};
const root = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const figures = all("figure");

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
  return JSON.parse(all("script", figure)[view].textContent);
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
  figure.querySelector(".legend").replaceChildren(
    ...data.flatMap((trace, index) => (trace.name ? [legendEntry(plot, trace, index)] : [])),
  );
  const traces = data.map((trace) => ({ hoverinfo: "text", ...trace }));
  if (layout.yaxis2) traces.push({ yaxis: "y2", x: [], y: [] }); // an unused axis is not drawn
  await Plotly.newPlot(plot, forPlotly(traces), forPlotly(themed(layout)), {
    displayModeBar: false, showTips: false,
  });
  figure.dataset.drawn = "";
}

// Plotly's own legend would take a narrow chart's room, and cut long names.
function legendEntry(plot, trace, index) {
  const entry = document.createElement("button");
  const mark = document.createElement("i");
  mark.textContent = GLYPHS[trace.marker?.symbol] ?? "●";
  mark.style.color = trace.marker?.color ?? trace.line?.color;
  entry.append(mark, trace.name);
  entry.setAttribute("aria-pressed", true);
  entry.onclick = () => {
    const visible = entry.getAttribute("aria-pressed") === "false";
    entry.setAttribute("aria-pressed", visible);
    Plotly.restyle(plot, { visible }, index);
  };
  return entry;
}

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

const picker = document.getElementById("model");

function show(section) {
  const other = ({ dataset }) => Boolean(picker?.value && dataset.model && dataset.model !== picker.value);
  const items = all("[data-model], .folds", section);
  for (const item of items) item.hidden = other(item);
  section.hidden = items.length > 0 && items.every(other);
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
  picker?.addEventListener("change", () => show(section));
  show(section);
}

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

for (const header of all("th")) header.onclick = () => sortBy(header);
