// Draws each .plot from its data-chart, which is a Chart of runner/report/document.py.
"use strict";

const plots = [...document.querySelectorAll(".plot")];

// Plotly reads tags in labels, and these labels can be users' text.
const plain = (text) =>
  typeof text === "string" ? text.replaceAll("&", "&amp;").replaceAll("<", "&lt;") : text;

function theme() {
  const style = getComputedStyle(document.documentElement);
  const read = (name) => style.getPropertyValue(`--${name}`).trim();
  const names = ["ink", "quiet", "rule", "bad", "card"];
  return {
    ...Object.fromEntries(names.map((name) => [name, read(name)])),
    series: read("series").split(/\s+/),
    font: getComputedStyle(document.body).fontFamily,
  };
}

function colours(chart, look) {
  const key = (series) => series.colour_of || series.name;
  const keys = [...new Set(chart.series.filter((series) => !series.published).map(key))];
  return chart.series.map((series) =>
    series.published ? look.quiet : look.series[keys.indexOf(key(series)) % look.series.length]);
}

function trace(chart, series, colour, look) {
  const bars = chart.style === "bars" || chart.style === "stacked";
  const reach = (bounds) =>
    series.y.map((y, i) => (y === null || bounds[i] === null ? 0 : Math.abs(bounds[i] - y)));
  const drawn = {
    type: bars ? "bar" : "scatter",
    name: plain(series.name),
    x: series.x.map(plain),
    y: series.y,
    marker: { color: colour },
    hovertemplate: "%{x}: %{y:,.3~r}<extra>%{fullData.name}</extra>",
  };
  if (!bars) {
    drawn.cliponaxis = false;
    drawn.mode = { lines: "lines+markers", curves: "lines", dots: "markers" }[chart.style];
    drawn.line = { color: colour, width: 2, dash: series.dashed ? "dot" : "solid" };
    Object.assign(drawn.marker, { size: 6, opacity: chart.style === "dots" ? 0.65 : 1 });
  }
  if (series.low.length) {
    drawn.error_y = {
      symmetric: false, array: reach(series.high), arrayminus: reach(series.low),
      color: bars ? look.ink : colour, thickness: 1.2, width: 3,
    };
  }
  return drawn;
}

function axis(title, log, values, look) {
  const named = values.some((value) => typeof value === "string");
  const numbers = values.filter((value) => value > 0);
  const decades = Math.log10(Math.max(...numbers) / Math.min(...numbers));
  return {
    title: { text: plain(title), standoff: 8 },
    type: named ? "category" : log ? "log" : "linear",
    ...(log && !named && decades > 0.7 && { dtick: decades > 2.5 ? 1 : "D2" }),
    tickformat: named ? "" : ",~r",
    showgrid: !named, gridcolor: look.rule, linecolor: look.rule,
    zeroline: false, fixedrange: true, automargin: true,
  };
}

function markShape(mark, look) {
  const across = mark.axis === "x" ? "y" : "x";
  const band = mark.until !== null;
  return {
    type: band ? "rect" : "line", layer: band ? "below" : "above",
    [`${mark.axis}0`]: mark.value, [`${mark.axis}1`]: mark.until ?? mark.value,
    [`${across}ref`]: "paper", [`${across}0`]: 0, [`${across}1`]: 1,
    fillcolor: look.bad, opacity: band ? 0.14 : 1,
    line: { color: look.quiet, width: band ? 0 : 1, dash: "dash" },
  };
}

// A level line is named in the legend, since the figures can cross it anywhere.
const isLevel = (mark) => mark.axis === "y";

function markLabel(mark, chart, look) {
  const scaled = (value) => (chart.log_x ? Math.log10(value) : value);
  const middle = (scaled(mark.value) + scaled(mark.until ?? mark.value)) / 2;
  const place = { x: middle, yref: "paper", y: 1 };
  const color = mark.until === null ? look.quiet : look.bad;
  const anchor = mark.inside ? { xanchor: "left", yanchor: "top" } : { yanchor: "bottom" };
  return { ...place, ...anchor, text: plain(mark.label), showarrow: false, font: { color } };
}

function legendItem(name, colour, line) {
  const item = document.createElement("li");
  const swatch = document.createElement("i");
  swatch.style.color = colour;
  swatch.className = line;
  item.append(swatch, name);
  return item;
}

function drawLegend(list, chart, palette) {
  const named = chart.series.length > 1 ? chart.series : [];
  list.replaceChildren(
    ...named.map((series, i) => legendItem(series.name, palette[i], series.dashed ? "dashed" : "")),
    ...chart.marks.filter(isLevel).map((mark) => legendItem(mark.label, "", "level")),
  );
}

function draw(plot) {
  const chart = JSON.parse(plot.dataset.chart);
  const look = theme();
  const palette = colours(chart, look);
  const all = (key) => chart.series.flatMap((series) => series[key]);
  drawLegend(plot.previousElementSibling, chart, palette);
  Plotly.react(plot, chart.series.map((series, i) => trace(chart, series, palette[i], look)), {
    width: plot.clientWidth, height: plot.clientHeight,
    margin: { l: 8, r: 8, t: 22, b: 8 },
    font: { family: look.font, size: 12, color: look.quiet },
    paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)",
    hoverlabel: { bgcolor: look.card, font: { color: look.ink }, namelength: -1 },
    showlegend: false, dragmode: false,
    barmode: chart.style === "stacked" ? "stack" : "group",
    xaxis: axis(chart.x_title, chart.log_x, all("x"), look),
    yaxis: {
      ...axis(chart.y_title, chart.log_y, all("y"), look),
      ...(!chart.log_y && { autorangeoptions: { include: chart.y_includes } }),
    },
    shapes: chart.marks.map((mark) => markShape(mark, look)),
    annotations: chart.marks.filter((mark) => !isLevel(mark)).map((mark) => markLabel(mark, chart, look)),
  }, { displayModeBar: false });
}

// A few at a time, so that a long report can be read while the rest is drawn.
let waiting = [];
function drawSoon() {
  const idle = !waiting.length;
  waiting = [...plots];
  const step = () => {
    waiting.splice(0, 4).forEach(draw);
    if (waiting.length) setTimeout(step);
  };
  if (idle) step();
}

let drawnWidth = document.body.clientWidth;
addEventListener("resize", () => {
  if (document.body.clientWidth !== drawnWidth) drawSoon();
  drawnWidth = document.body.clientWidth;
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawSoon);
addEventListener("beforeprint", () => {
  for (const folded of document.querySelectorAll("details")) folded.open = true;
});
matchMedia("print").addEventListener("change", () => plots.forEach(draw));
drawSoon();
