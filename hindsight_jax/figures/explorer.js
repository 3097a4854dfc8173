"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const EXTRACTOR_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442"];
const LISTED = 5;
const nodes = data.level.map((_, node) => node);
const state = { node: data.selected, view: "Photo", layer: 0 };
const photo = new Image(), atlas = new Image();

const percent = (share) => `${(100 * share).toFixed(1)}%`;
const extractorColour = (index) => EXTRACTOR_COLOURS[index % EXTRACTOR_COLOURS.length];
const largest = (values) => values.reduce((most, value) => Math.max(most, value), 1e-9);
const wholesOf = (node) => (node < 0 ? [] : [...wholesOf(data.parent[node]), node]);

// The selected node's row of a table, strongest first.
function row(table) {
  return new Map(table.nodes[state.node].map((node, rank) => [node, table.values[state.node][rank]]));
}

function spotlight(values, most) {
  return (node) => `rgb(8 10 24 / ${0.88 * (1 - Math.sqrt(Math.max(0, values.get(node) ?? 0) / most))})`;
}

// Each view has a legend and, if it colours the cells, makes a function from a node to its fill.
const views = {
  "Photo": { legend: "Each cell is a node of the graph. A level's cells are the quarters of those before it." },
  "Patches": { legend: "What a model gets: every cell rescaled to the same few pixels.", patches: true },
};
if (data.attention?.length) {
  views["Attention"] = {
    legend: "The brighter a cell, the more the selected node attends to it, averaged over the heads.",
    fill() {
      const values = row(data.attention[state.layer]);
      return spotlight(values, largest([...values.values()]));
    },
  };
}
if (data.colours) {
  views["Similarity"] = {
    legend: "The brighter a cell, the closer its vector is to the selected node's, by the cosine once each level's mean is taken away.",
    fill: () => spotlight(row(data.similarity), 1),
  };
  views["Features"] = {
    legend: "The node vectors' first three principal components as red, green and blue. Like colours mean like features.",
    fill: () => (node) => `rgb(${data.colours[node].join(" ")} / 0.85)`,
  };
  views["Extractors"] = {
    legend: "The extractor that each node weighs most before any graph query, in the colours of the bars below.",
    fill: () => (node) => {
      const weights = data.extractors[node];
      return `${extractorColour(weights.indexOf(largest(weights)))}b0`;
    },
  };
}
if (data.shares) {
  views["Class score"] = {
    legend: `Each node's share of the score for “${data.label}”: red speaks for it and blue against. A share is shown times its level's count of nodes.`,
    gray: true,
    fill: () => (node) => {
      const strength = data.strengths[node];
      return `rgb(${strength > 0 ? "214 40 40" : "31 102 193"} / ${0.7 * Math.abs(strength)})`;
    },
  };
}
(data.maps ?? []).forEach((strengths, index) => {
  views[`Map ${index + 1}`] = {
    legend: "A learned pooling map of the readout. The brighter a cell, the more its node weighs in the image's vector. A weight is shown times its level's count of nodes.",
    fill: () => spotlight(new Map(strengths.entries()), 1),
  };
});

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function rectangle(node) {
  const [left, top, right, bottom] = data.boxes[node];
  const made = document.createElementNS(document.querySelector("svg").namespaceURI, "rect");
  const place = { x: left, y: top, width: right - left, height: bottom - top };
  for (const [name, value] of Object.entries(place)) made.setAttribute(name, value);
  return made;
}

function drawPatch(context, node, ...place) {
  const { columns, size } = data.atlas;
  context.imageSmoothingEnabled = place[2] < size;
  context.drawImage(atlas, (node % columns) * size, Math.floor(node / columns) * size, size, size, ...place);
}

function drawPhoto(context, node, ...place) {
  const [left, top, right, bottom] = data.boxes[node], { width, height } = photo;
  context.drawImage(photo, left * width, top * height, (right - left) * width, (bottom - top) * height, ...place);
}

const drawNode = (...values) => (views[state.view].patches ? drawPatch : drawPhoto)(...values);
const frameOf = (node) => document.querySelector(`[data-level="${data.level[node]}"]`);

function drawBackgrounds() {
  for (const canvas of document.querySelectorAll("#levels canvas")) {
    const width = canvas.width = 768, height = canvas.height = Math.round(768 / data.aspect);
    const context = canvas.getContext("2d");
    canvas.style.filter = views[state.view].gray ? "grayscale(1)" : "";
    context.globalAlpha = 0.2; // where a quadtree has no node of this level
    context.drawImage(photo, 0, 0, width, height);
    context.globalAlpha = 1;
    for (const node of nodes.filter((n) => data.level[n] === Number(canvas.parentNode.dataset.level))) {
      const [left, top, right, bottom] = data.boxes[node].map((edge, i) => Math.round(edge * (i % 2 ? height : width)));
      drawNode(context, node, left, top, right - left, bottom - top);
    }
  }
}

function thumbnail(node, caption = "") {
  const canvas = element("canvas", { width: 120, height: 120 });
  drawNode(canvas.getContext("2d"), node, 0, 0, 120, 120);
  const button = element(
    "button",
    { title: `Node ${node}`, className: node === state.node ? "current" : "", onclick: () => update({ node }) },
    canvas,
    `level ${data.level[node]}\n${caption}`,
  );
  button.dataset.node = node;
  return button;
}

function describeNode() {
  const { node } = state, wholes = wholesOf(node);
  const share = data.shares ? `, adds ${data.shares[node].toFixed(3)} to the score for “${data.label}”` : "";
  byId("selection").textContent = `Node ${node}, level ${data.level[node]}${share}`;
  document.querySelectorAll(".mark").forEach((mark) => mark.remove());
  for (const whole of wholes) {
    const mark = frameOf(whole).querySelector("svg").appendChild(rectangle(whole));
    mark.setAttribute("class", whole === node ? "mark selected" : "mark");
  }
  const parts = nodes.filter((other) => data.parent[other] === node).map((part) => thumbnail(part));
  byId("wholes").replaceChildren(...wholes.map((whole) => thumbnail(whole)));
  byId("parts").replaceChildren(...(parts.length ? parts : [element("span", { className: "soft" }, "It is not split.")]));
  if (!data.colours) return;

  const similar = [...row(data.similarity)].filter(([other]) => other !== node).slice(0, LISTED);
  byId("similar").replaceChildren(...similar.map(([other, cosine]) => thumbnail(other, cosine.toFixed(2))));
  byId("attended")?.replaceChildren(
    ...[...row(data.attention[state.layer])].slice(0, LISTED).map(([other, weight]) => thumbnail(other, percent(weight))),
  );
  byId("extractors").replaceChildren(...data.extractors[node].flatMap((weight, index) => {
    const bar = element("i");
    Object.assign(bar.style, { width: percent(weight), background: extractorColour(index) });
    return [element("span", {}, `Extractor ${index + 1}`), bar, element("span", {}, percent(weight))];
  }));
}

const cells = nodes.map((node) => {
  const cell = frameOf(node).querySelector("svg").appendChild(rectangle(node));
  cell.dataset.node = node;
  cell.onclick = () => update({ node });
  return cell;
});
const buttons = Object.keys(views).map((view) => element("button", { onclick: () => update({ view }) }, view));
byId("views").prepend(...buttons);
(data.attention ?? []).forEach((_, layer) => byId("layer").add(new Option(layer ? `layer ${layer}` : "all layers", layer)));
byId("layer").onchange = (event) => update({ layer: Number(event.target.value), view: "Attention" });

function update(change) {
  Object.assign(state, change);
  const view = views[state.view], fill = view.fill?.();
  if (change.view) drawBackgrounds();
  buttons.forEach((button) => button.setAttribute("aria-pressed", button.textContent === state.view));
  byId("legend").textContent = view.legend;
  cells.forEach((cell, node) => { cell.style.fill = fill ? fill(node) : ""; });
  describeNode();
}

photo.src = data.photo;
atlas.src = data.atlas.source;
Promise.all([photo.decode(), atlas.decode()]).then(() => update({ view: state.view }));
