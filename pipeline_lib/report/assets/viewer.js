// The slide view. Each slide's detail is a script beside the page, which calls showSlide.
const viewer = { slide: null, view: null, map: null, off: new Set() };
const chosen = () => ({ model: byId("model-choice").value, map: byId("map-choice").value });

const detailOf = (model) => viewer.view?.models[`${endpoint()?.name}/${model}`];

function openFromAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  const slide = address.has("slide") && data.slides[address.get("slide")];
  if (!slide) return byId("viewer").close();
  viewer.map?.map.remove();
  Object.assign(viewer, { slide, view: null, map: null, off: new Set(), patch: address.get("patch") });
  byId("viewer-title").textContent = slide.slide_id;
  byId("viewer-message").textContent = slide.reason ? `Left out: ${slide.reason}.` : "";
  drawViewer();
  byId("viewer").showModal();
  const missing = () =>
    (byId("viewer-message").textContent = "The picture and the sub-bags are in the folder slide_views, which is not beside this page.");
  const script = element("script", { src: `slide_views/${encodeURIComponent(slide.file)}.js`, onerror: missing, onload: () => script.remove() });
  document.head.append(script);
}

function showSlide(view) {
  if (view.id !== viewer.slide?.slide_id || viewer.view) return;
  viewer.view = view;
  if (view.picture || view.coords) {
    byId("canvas").hidden = false;
    viewer.map = new SlideMap(byId("slide-map"), view);
    if (viewer.patch) viewer.map.pointAt(Number(viewer.patch));
  } else if (!viewer.slide.reason) {
    byId("viewer-message").textContent = "This study has no slide file or patch positions, so there is no picture.";
  }
  drawViewer();
}

function drawViewer() {
  const { slide } = viewer;
  const label = answersFor(slide)?.label;
  const facts = [`Patient ${slide.patient_id}`, label && `${endpoint().name} ${label}`, `${slide.patches} patches`, slide.remarks];
  byId("viewer-facts").textContent = facts.filter(Boolean).join(" · ");
  byId("canvas").hidden = byId("layer-choice").hidden = !viewer.map;
  const { model, map } = chosen();
  const detail = detailOf(model);
  drawLayer();
  byId("sub-bag").replaceChildren(...ruleText(model, map), ...(detail?.subBags[map] ? switches(detail.subBags[map], map) : []));
  byId("top-patches").replaceChildren(...(detail && viewer.map ? topPatches(detail) : []));
  byId("matrix").replaceChildren(...(detail?.matrix ? matrix(detail, model) : []));
}

function drawLayer() {
  if (!viewer.map) return;
  const { view, off } = viewer;
  const { model, map } = chosen();
  const layer = view.coords ? document.querySelector("[name=layer]:checked").value : "tissue";
  const names = conceptsOf.get(map);
  const codes = view.maps[map] && unpack(view.maps[map].codes, Int8Array);
  const { tissue } = data.colours;
  let paint = () => null;
  let [others, legend] = [[], []];
  if (layer === "tissue") {
    paint = () => [tissue.kept, 0.35];
    others = Object.entries(view.rejected).map(([cause, packed]) => ({ corners: unpack(packed, Int32Array), paint: () => [tissue[cause], 0.5] }));
    legend = ["kept", ...Object.keys(view.rejected)].map((cause) => swatch(tissue[cause], cause));
  } else if (layer === "concepts" && codes) {
    paint = (row) => codes[row] >= 0 && [conceptColours.get(names[codes[row]]), 0.55];
    legend = names.map((name) => swatch(conceptColours.get(name), name));
  } else if (layer === "relevance" && detailOf(model)) {
    const relevance = unpack(detailOf(model).relevance, Int8Array);
    paint = (row) => [relevance[row] > 0 ? data.colours.for : data.colours.against, (0.75 * Math.abs(relevance[row])) / 127];
    legend = [swatch(data.colours.for, `for ${endpoint().positive}`), swatch(data.colours.against, "against"), muted("On the whole slide, scaled to its strongest patches.")];
  }
  const removed = (row) => off.size > 0 && (codes[row] < 0 || off.has(names[codes[row]]));
  viewer.map.paint([{ corners: viewer.map.corners, paint: (row) => (removed(row) ? ["white", 0.88] : paint(row)) }, ...others]);
  byId("layer-legend").replaceChildren(...legend);
}

function ruleText(model, map) {
  const answers = answersFor(viewer.slide);
  if (!answers) return endpoint() ? [element("p", {}, "This slide takes no part in this endpoint.")] : [];
  const found = answers.rules[endpoint().pairs.findIndex((pair) => pair[0] === model && pair[1] === map)];
  if (!found) return [];
  const [rule, score, stability, atChance, reason] = found;
  const trust = `Alignment ${fixed(score)}${stability == null ? "" : `; kept in ${Math.round(100 * stability)} % of resamples`}.`;
  const [call, spread, [likeliest, removed]] = [answers.calls[model], answers.spreads[model], answers.removals[model]];
  const what = call === likeliest ? "the call" : `its likeliest class, which is ${likeliest}`;
  const change = removed ? `Removing ${removed} of its patches changes ${what}.` : `No small set of patches was found whose removal changes ${what}.`;
  return [
    element("p", {}, "Called ", element("b", {}, call), `, with ${endpoint().score} `, element("b", {}, fixed(answers.scores[model])), spread == null ? "" : ` (± ${fixed(spread)} between the folds)`, ". ", muted(change)),
    rule
      ? element("p", { className: "rule" }, element("code", {}, rule), " ", atChance && element("span", { className: "badge warning" }, "concepts do not differ"), element("br"), muted(trust))
      : element("p", {}, `No rule: ${reason}.`),
  ];
}

function switches({ present, probability, shapley }, map) {
  const result = element("output", { id: "sub-bag-probability" });
  const bar = element("progress", { max: 1, ariaHidden: true });
  const update = () => {
    const members = present.reduce((bits, name, at) => (viewer.off.has(name) ? bits : bits | (1 << at)), 0);
    result.textContent = members ? fixed(probability[members - 1], 3) : "no patches";
    bar.value = members ? probability[members - 1] : 0;
  };
  const boxes = present.map((name, at) => {
    const onchange = ({ target }) => {
      viewer.off[target.checked ? "delete" : "add"](name);
      update();
      drawLayer();
    };
    const about = muted(`${viewer.view.maps[map].counts[name]} patches · Shapley ${fixed(shapley[at], 1)}`);
    return element("label", {}, element("input", { type: "checkbox", checked: !viewer.off.has(name), onchange }), swatch(conceptColours.get(name), name), about);
  });
  update();
  const hint = muted("The model's stored answer when it is shown only the ticked concepts. At 0.5 it is undecided.");
  return [element("h3", {}, "Test the rule"), ...boxes, element("p", {}, `Score for ${endpoint().positive} `, result, bar, hint)];
}

const patchPicture = (row) => (viewer.view.patches[row] ? element("img", { src: viewer.view.patches[row], alt: `Patch ${row}` }) : `Patch ${row}`);

function topPatches(detail) {
  const button = ({ row, value }) =>
    element("button", { type: "button", onclick: () => viewer.map.pointAt(row) }, patchPicture(row), element("div", {}, value.toPrecision(2)));
  return ["for", "against"]
    .filter((side) => detail[side].length)
    .flatMap((side) => [element("h3", {}, `Strongest patches ${side} ${endpoint().positive}`), element("div", { className: "patches" }, detail[side].map(button))]);
}

function matrix(detail, model) {
  const prototypes = [...document.querySelectorAll("[data-endpoint]:not([hidden]) .prototype")]
    .filter(({ dataset }) => dataset.model === model && dataset.fold === detail.fold)
    .map((card, at) => ({ card, at }))
    .filter(({ card }) => !card.classList.contains("pruned"));
  const strongest = Math.max(...detail.matrix.flatMap(({ activation }) => prototypes.map(({ at }) => Math.max(...activation[at].flat()))));
  const cell = (grid) => {
    const canvas = element("canvas", { width: grid[0].length, height: grid.length });
    const pen = Object.assign(canvas.getContext("2d"), { fillStyle: "#332288" });
    grid.forEach((values, y) => values.forEach((value, x) => Object.assign(pen, { globalAlpha: value / strongest }).fillRect(x, y, 1, 1)));
    return element("td", {}, canvas, fixed(Math.max(...grid.flat())));
  };
  const heading = ({ card, at }) => element("th", { scope: "col" }, card.querySelector("img")?.cloneNode(), `${at + 1}`, element("br"), muted(card.dataset.class));
  const rows = detail.matrix.map(({ row, attention, activation }) =>
    element("tr", {}, element("th", { scope: "row" }, patchPicture(row), element("div", {}, muted(`attention ${attention.toPrecision(2)}`))), prototypes.map(({ at }) => cell(activation[at]))),
  );
  const split = element("tr", {}, element("th", { scope: "row" }, "Adds to log-odds"), prototypes.map(({ at }) => element("td", {}, fixed(detail.split[at]))));
  return [
    element("h3", {}, "This looks like that"),
    element("p", { className: "muted" }, `The patches with most attention, against the prototypes of fold ${detail.fold}. Darker is more similar.`),
    element("div", { className: "scroll", tabIndex: 0 }, element("table", {}, element("tr", {}, element("td"), prototypes.map(heading)), rows, split)),
    Math.abs(detail.rest) >= 0.005 ? element("p", { className: "muted" }, `The linear path and the cut add a further ${fixed(detail.rest)}.`) : "",
  ];
}

byId("model-choice").append(...data.models.map(([model, title]) => new Option(title, model)));
byId("model-choice").parentElement.hidden = !data.models.length;
byId("map-choice").append(...data.maps.map(([name]) => new Option(name)));
byId("model-choice").onchange = drawViewer;
byId("map-choice").onchange = () => {
  viewer.off.clear();
  drawViewer();
};
byId("layer-choice").onchange = drawLayer;
byId("close-viewer").onclick = () => byId("viewer").close();
byId("viewer").onclose = () => !byId("viewer").open && location.hash.startsWith("#slide=") && history.replaceState(null, "", "#");
addEventListener("endpoint", () => byId("viewer").open && drawViewer());
addEventListener("hashchange", openFromAddress);
openFromAddress();
