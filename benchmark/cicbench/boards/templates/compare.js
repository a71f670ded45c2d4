// The curves, the table of tasks and the captions of the entries that the reader picks.
const board = JSON.parse(one("#board").textContent);
let tasks;  // in the order of the curves that are shown
const MARKERS = [
  "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0", "M-3.5-3.5h7v7h-7z", "M0-5L5 0L0 5L-5 0z", "M0-5L5 4H-5z",
  "M0 5L5-4H-5z", "M-5-1.5h10v3h-10zM-1.5-5h3v10h-3z",
  "M-5-3l2-2l8 8l-2 2zM3-5l2 2l-8 8l-2-2z", "M0-6L3.5 5L-5.5-2H5.5L-3.5 5z",
];
const entries = board.entries.map((entry, index) => ({ ...entry, index }));
// In the order of picking, which gives each its colour and marker, so that no two look alike.
let picked = (query.has("entry") ? query.getAll("entry") : board.picked)
  .flatMap(id => entries.filter(entry => entry.id === id));
const COLOURS = [...board.colours, "#f05", "#0c0", "#888", "#f0f", "#0cc", "#042", "#cb0", "#00f", "#f98", "#500"];
const colourOf = place => COLOURS[place] ?? `hsl(${place * 137.5 % 360} 75% ${place % 2 ? 32 : 48}%)`;
const floor = { name: board.floorName, colour: "#666" };

// Children are appended as nodes, so users' text stays text.
const maker = namespace => (tag, attributes, ...children) => {
  const node = document.createElementNS(namespace, tag);
  Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
  node.append(...children.flat());
  return node;
};
const html = maker(document.body.namespaceURI), svg = maker("http://www.w3.org/2000/svg");
const scoreText = score => score === null ? "undefined" : score.toFixed(4);
const kindOf = entry => entry === floor ? "floor" : "";

function stroke({ colour, marker }, d) {
  return svg("path", { d, fill: "none", stroke: colour, "stroke-width": 2, "stroke-dasharray": marker ? "none" : "2 3" });
}

function mark({ colour, marker }, x, y, ...title) {
  return marker ? svg("path", { d: marker, fill: colour, transform: `translate(${x} ${y})` }, title) : [];
}

const swatch = entry => svg("svg", { width: 30, height: 12 }, stroke(entry, "M0 6h26"), mark(entry, 13, 6));

// Round steps that take in 0 and every score.
function ticksFor(scores) {
  const low = Math.min(0, ...scores), high = Math.max(0, ...scores), least = (high - low || 1) / 5;
  const step = [1, 2, 5, 10].map(n => n * 10 ** Math.floor(Math.log10(least))).find(size => size >= least);
  const first = Math.floor(low / step), count = Math.max(1, Math.ceil(high / step) - first);
  return Array.from({ length: count + 1 }, (_, n) => Number(((first + n) * step).toPrecision(6)));
}

// Drawn at the size at which it is shown, so that its text is as large on a phone as anywhere.
function drawChart(figure, height, ticks, series, scoresOf) {
  const width = figure.clientWidth, left = 46, bottom = height - 40, slot = (width - left) / tasks.length;
  const x = stage => left + (stage + .5) * slot;
  const y = score => bottom - (bottom - 10) * (score - ticks[0]) / (ticks.at(-1) - ticks[0]);
  const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
  const namesFit = tasks.every(task => 8 * task.length < slot), every = Math.ceil(24 / slot);
  const curves = series.map(each => {
    const scores = scoresOf(each), first = tasks.length - scores.length;
    const points = scores.map((score, n) => ({ score, stage: first + n, isJoined: n && scores[n - 1] !== null }))
      .filter(point => point.score !== null);
    const line = each.entry === floor && points.length === 1
      ? `M${x(points[0].stage - .4)} ${y(points[0].score)}h${.8 * slot}`
      : points.map(point => `${point.isJoined ? "L" : "M"}${x(point.stage)} ${y(point.score)}`).join("");
    const marks = points.flatMap(({ score, stage }) => mark(each.entry, x(stage), y(score),
      svg("title", {}, `${each.entry.name} after ${tasks[stage]}: ${scoreText(score)}`)));
    return svg("g", { "data-name": each.entry.name }, stroke(each.entry, line), marks);
  });
  figure.append(svg("svg", { width, height, role: "img", "aria-label": figure.textContent },
    ticks.flatMap(tick => [
      svg("path", { d: `M${left} ${y(tick)}H${width}`, stroke: "#e3e3e3" }),
      label(left - 6, y(tick) + 4, "end", tick),
    ]),
    tasks.flatMap((task, stage) => stage % every ? [] : label(x(stage), bottom + 17, "middle", namesFit ? task : stage + 1)),
    label((left + width) / 2, height - 5, "middle", "after learning task"),
    curves,
  ));
}

function drawCurves(metric, series) {
  const titled = title => html("figure", {}, html("h3", {}, title));
  const mean = titled(`${metric.name}, as a mean over the tasks learned so far`);
  const panels = metric.floor.byTask.map((_, task) => titled(`${metric.name} on task ${task + 1}, ${tasks[task]}`));
  one("#mean").replaceChildren(mean);
  one("#panels").replaceChildren(...panels);
  drawChart(mean, 320, ticksFor(series.flatMap(each => each.soFar)), series, each => each.soFar);
  const ticks = ticksFor(series.flatMap(each => each.byTask.flat()));
  panels.forEach((panel, task) => drawChart(panel, 220, ticks, series, each => each.byTask[task]));
  one("#legend").replaceChildren(...series.map(({ entry }) => html("span", {}, swatch(entry), entry.name)));
}

// As many tables as it takes for none to be cut off.
function drawTables(series) {
  const em = parseFloat(getComputedStyle(one(".sortable")).fontSize), first = 9 * em, each = 6.5 * em;
  const across = Math.max(1, Math.floor((one("#tasks").clientWidth - first) / each));
  const cell = (entry, ...children) => html("td", { class: `number ${kindOf(entry)}` }, children);
  const table = shown => html("table", { style: `width: ${first + each * shown.length}px` },
    html("thead", {}, html("tr", {}, html("th", { style: `width: ${first}px; box-sizing: border-box` }, "task"),
      shown.map(({ entry }) => html("th", { scope: "col", class: `number ${kindOf(entry)}` }, entry.name)))),
    html("tbody", {}, tasks.map((task, n) => html("tr", {}, html("th", { scope: "row" }, `${n + 1}. ${task}`),
      shown.map(({ entry, final, learned }) =>
        cell(entry, scoreText(final[n]), entry === floor ? "" : html("small", {}, scoreText(learned[n]))))))));
  const starts = [...series.keys()].filter(n => n % across === 0);
  one("#tasks").replaceChildren(...starts.map(start => table(series.slice(start, start + across))));
}

function drawCaptions(shown) {
  const sample = board.samples[one("#image").selectedIndex];
  const row = (name, kind, pairs, ...remarks) => html("div", { class: `captions ${kind}` },
    html("div", {}, html("b", {}, name), remarks),
    html("dl", {}, pairs.flatMap(([when, text]) => [html("dt", {}, when), html("dd", {}, text)])));
  const said = text => text === null ? "(not scored)" : text || "(empty)";
  one("#finding span")?.replaceChildren(sample.file ? "the file " : "the image with the id ", html("code", {}, sample.file ?? sample.image_id));
  one("#sample").replaceChildren(
    ...sample.photograph ? [
      html("img", { src: sample.photograph, alt: `The photograph ${sample.image_id}` }),
      row("a person", "reference", [["one of the reference captions", sample.reference]]),
    ] : [],
    ...shown.map(({ name, index }) => row(name, "entry",
      sample.stages.map((stage, n) => [`after ${stage}`, said(sample.captions[index][n])]),
      sample.before[index] === null ? "" : html("small", {}, `Before any task: ${said(sample.before[index])}`))),
    row(floor.name, "floor", [["for every image of the task", sample.floor]]),
  );
}

function redraw() {
  picked.forEach((entry, place) => Object.assign(entry, { colour: colourOf(place), marker: MARKERS[place % MARKERS.length] }));
  const shown = entries.filter(entry => picked.includes(entry));
  for (const entry of entries) {
    boxes[entry.index].checked = shown.includes(entry);
    boxes[entry.index].parentNode.lastChild.replaceWith(swatch(shown.includes(entry) ? entry : { colour: "none" }));
  }
  const metric = board.metrics[one("#metric").selectedIndex];
  ({ tasks } = metric);
  const series = [...shown.map(entry => ({ entry, ...metric.entries[entry.index] })), { entry: floor, ...metric.floor }];
  one("#better").textContent = `${metric.better} is better.`;
  // While the charts are replaced the page would be shorter, and the reader would lose their place.
  document.body.style.minHeight = `${document.body.offsetHeight}px`;
  drawCurves(metric, series);
  drawTables(series);
  if (board.samples.length) drawCaptions(shown);
  document.body.style.minHeight = "";
}

function pick(chosen) {
  picked = chosen;
  keep("entry", picked.length ? picked.map(({ id }) => id) : [""]);
  redraw();
}

const boxes = entries.map(() => html("input", { type: "checkbox", autocomplete: "off" }));
for (const entry of entries) {
  const box = boxes[entry.index];
  one("#picker").append(html("label", {}, box, entry.name, swatch(floor)));
  box.onchange = () => pick(box.checked ? [...picked, entry] : picked.filter(other => other !== entry));
}
one("#all").onclick = () => pick([...new Set([...picked, ...entries])]);
one("#none").onclick = () => pick([]);
one("#metric").append(...board.metrics.map(({ name }) => new Option(name)));
if (board.samples.length) {
  const menu = one("#image");
  menu.append(...board.samples.map(({ task, image_id }) => new Option(`${task}: ${image_id}`)));
  one("#another").onclick = () => { menu.selectedIndex = (menu.selectedIndex + 1) % menu.length; menu.onchange(); };
}
for (const menu of all("#metric, #image")) {
  menu.selectedIndex = Math.max(0, [...menu.options].findIndex(({ value }) => value === query.get(menu.id)));
  menu.onchange = () => { keep(menu.id, [menu.value]); redraw(); };
}
redraw();
// A phone also reports a new height whenever its address bar slides away.
let drawnWidth = innerWidth;
window.onresize = () => { if (drawnWidth !== (drawnWidth = innerWidth)) redraw(); };
