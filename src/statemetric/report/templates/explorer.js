// Plotly reads tags in labels, so it is given numbers alone. Users' text goes through textContent.
const byId = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

function unpacked(id) {
  const bytes = Uint8Array.from(atob(byId(id).textContent), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).text();
}

document.head.append(make("script", { textContent: await unpacked("plotly-js") }));
const data = JSON.parse(await unpacked("explorer-data"));
const [plot, sheet, scrub] = ["map", "sheet", "scrub"].map(byId);
const count = data.labels.length;
const PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555"];
const categoryColour = (code) => PALETTE[code] ?? `hsl(${(code * 137) % 360}, 60%, 50%)`;
const shownMap = () => data.maps[byId("shown").selectedIndex];

function paint(canvas, sample) {
  const width = sheet.naturalWidth / data.across;
  const height = sheet.naturalHeight / Math.ceil(count / data.across);
  const [left, top] = [(sample % data.across) * width, Math.floor(sample / data.across) * height];
  Object.assign(canvas, { width: Math.round(width), height: Math.round(height) });
  canvas.getContext("2d").drawImage(sheet, left, top, width, height, 0, 0, canvas.width, canvas.height);
  return canvas;
}

function neighbourButton(sample) {
  const button = make("button", { title: data.labels[sample], onclick: () => point(sample) });
  button.append(make("span", { textContent: data.labels[sample] }));
  if (sheet) button.prepend(paint(make("canvas"), sample));
  return button;
}

// Shapes are redrawn without the points, which keeps pointing quick.
function marks(sample, neighbours) {
  const { x, y } = shownMap();
  const ring = (i, r, color) => ({
    type: "circle", xsizemode: "pixel", ysizemode: "pixel", xanchor: x[i], yanchor: y[i],
    x0: -r, x1: r, y0: -r, y1: r, line: { color, width: 2 },
  });
  const line = (steps, opacity) => ({
    type: "path", opacity, line: { color: "#1c2430", width: 1.5 },
    path: steps.map((i, t) => (i < 0 ? "" : `${steps[t - 1] >= 0 ? "L" : "M"}${x[i]},${y[i]}`)).join(""),
  });
  const episode = data.paths[data.episodes?.[sample]];
  const now = episode?.indexOf(sample);
  return [
    ...(episode ? [line(episode, 0.13), line(episode.slice(Math.max(0, now - 10), now + 11), 1)] : []),
    ...neighbours.map((i) => ring(i, 6, "#ff6e00")),
    ring(sample, 9, "#000"),
  ];
}

function point(sample) {
  const neighbours = shownMap()[byId("elsewhere").checked ? "elsewhere" : "nearest"][sample];
  const facts = data.colours.map(({ name, values, words }) => `\n${name}: ${words?.[values[sample]] ?? values[sample] ?? "–"}`);
  const chosen = facts.splice(byId("colour").selectedIndex, 1);
  scrub.value = sample;
  byId("facts").replaceChildren(make("b", { textContent: data.labels[sample] }), ...chosen, ...facts);
  byId("neighbours").replaceChildren(...neighbours.map(neighbourButton));
  if (sheet) paint(byId("frame"), sample);
  return Plotly.relayout(plot, { shapes: marks(sample, neighbours) });
}

async function draw() {
  const { x, y, note } = shownMap();
  const { values, words } = data.colours[byId("colour").selectedIndex];
  const marker = {
    size: count < 200 ? 10 : 6,
    opacity: values.map((value) => (value === null ? 0.15 : 0.85)),
    color: words ? values.map(categoryColour) : values,
    colorscale: "Viridis", showscale: !words, colorbar: { thickness: 10, outlinewidth: 0, len: 0.9 },
  };
  const axis = (own) => {
    const range = [Math.min(...own) - 300, Math.max(...own) + 300];
    return { visible: false, range };
  };
  const layout = {
    xaxis: axis(x), yaxis: { ...axis(y), scaleanchor: "x" }, margin: { l: 4, r: 4, t: 4, b: 4 },
    hovermode: "closest", uirevision: byId("shown").selectedIndex + 1,
    dragmode: matchMedia("(pointer: fine)").matches && "zoom", // a finger scrolls the page
  };
  const config = { responsive: true, displayModeBar: false, doubleClick: "reset" };
  await Plotly.react(plot, [{ x, y, marker, mode: "markers", hoverinfo: "none" }], layout, config);
  byId("note").textContent = note;
  byId("legend").replaceChildren(
    ...(words ?? []).map((word, code) => make("span", { textContent: word, style: `border-color: ${categoryColour(code)}` })),
  );
  document.querySelectorAll(".saliency").forEach((own, i) => (own.hidden = i !== byId("shown").selectedIndex));
  await point(scrub.valueAsNumber);
}

const varies = ({ values }) => new Set(values.filter((value) => value !== null)).size > 1;
byId("colour").append(...data.colours.map(({ name }) => new Option(name)));
byId("colour").selectedIndex = Math.max(0, data.colours.findIndex(varies));
byId("elsewhere").parentNode.hidden = !data.episodes;
byId("explorer").hidden = false;
await sheet?.decode().catch(() => {}); // a large image may be refused here, and still be drawn
await draw();
byId("shown").onchange = byId("colour").onchange = draw;
scrub.oninput = byId("elsewhere").onchange = () => point(scrub.valueAsNumber);
for (const event of ["plotly_hover", "plotly_click"]) {
  plot.on(event, ({ points: [{ pointIndex }] }) => pointIndex === scrub.valueAsNumber || point(pointIndex));
}
