"use strict";
// Shared by the scripts that follow. Users' text enters the page only as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const conceptColours = new Map(data.colours.concepts);
const conceptsOf = new Map(data.maps);
const fixed = (value, digits = 2) => (value == null ? "–" : value.toFixed(digits).replace("-", "−"));

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

const muted = (text) => element("span", { className: "muted" }, text);
const swatch = (colour, name) =>
  element("span", { className: "concept" }, element("i", { style: `background: ${colour}` }), name);

// One endpoint is shown at a time. Whatever depends on it listens for "endpoint".
let endpointNumber = 0;
const endpoint = () => data.endpoints[endpointNumber];
const answersFor = (slide) => slide.endpoints[endpointNumber];

function chooseEndpoint(name) {
  endpointNumber = data.endpoints.findIndex((each) => each.name === name);
  for (const part of document.querySelectorAll("[data-endpoint]")) part.hidden = part.dataset.endpoint !== name;
  for (const choice of document.querySelectorAll(".endpoint-choice")) choice.value = name;
  dispatchEvent(new Event("endpoint"));
}

for (const choice of document.querySelectorAll(".endpoint-choice")) choice.onchange = () => chooseEndpoint(choice.value);
for (const link of document.querySelectorAll("[data-choose]")) link.onclick = () => chooseEndpoint(link.dataset.choose);
if (endpoint()) chooseEndpoint(endpoint().name);

for (const group of document.querySelectorAll(".tabs")) {
  const panels = [...group.children];
  if (panels.length < 2) continue;
  const show = (chosen) =>
    panels.forEach((panel, at) => {
      panel.hidden = at !== chosen;
      buttons[at].setAttribute("aria-pressed", at === chosen);
    });
  const buttons = panels.map((panel, at) => element("button", { type: "button", onclick: () => show(at) }, panel.dataset.tab));
  group.prepend(element("div", { className: "controls" }, buttons));
  show(0);
}

addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((each) => (each.open = true)));
