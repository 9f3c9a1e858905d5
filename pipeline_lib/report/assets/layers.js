// The slide's picture and its painted patches. One unit of the map is one level-0 pixel.
const unpack = (text, Type) => new Type(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
const box = (x, y, width, height) => L.latLngBounds([-y, x], [-y - height, x + width]);

const PatchLayer = L.GridLayer.extend({
  // Each group has corners, and a function from a patch's row to its colour and opacity.
  createTile({ x, y, z }) {
    const { side, groups } = this.options;
    const size = this.getTileSize().x;
    const tile = element("canvas", { width: size, height: size });
    const pen = tile.getContext("2d");
    const at = (value, start) => Math.round(value * 2 ** z) - start * size;
    for (const { corners, paint } of groups) {
      for (let row = 0; 2 * row < corners.length; row++) {
        const [left, top] = [at(corners[2 * row], x), at(corners[2 * row + 1], y)];
        const [right, bottom] = [at(corners[2 * row] + side, x), at(corners[2 * row + 1] + side, y)];
        const style = right >= 0 && bottom >= 0 && left < size && top < size && paint(row);
        if (!style) continue;
        [pen.fillStyle, pen.globalAlpha] = style;
        pen.fillRect(left, top, right - left, bottom - top);
      }
    }
    return tile;
  },
});

class SlideMap {
  constructor(container, view) {
    this.view = view;
    this.corners = view.coords ? unpack(view.coords, Int32Array) : new Int32Array();
    const still = { zoomAnimation: false, fadeAnimation: false };
    this.map = L.map(container, { crs: L.CRS.Simple, minZoom: -12, maxZoom: 3, zoomSnap: 0.25, attributionControl: false, ...still });
    let bounds = L.latLngBounds([]);
    if (view.picture) {
      const { origin, size, downsample } = view.overview;
      bounds = box(...origin, size[0] * downsample, size[1] * downsample);
      L.imageOverlay(view.picture, bounds, { pane: "tilePane", zIndex: 1, alt: "The slide" }).addTo(this.map);
    } else {
      for (let row = 0; 2 * row < this.corners.length; row++) bounds.extend(this.patchBox(row));
    }
    this.map.fitBounds(bounds);
    this.map.setMinZoom(this.map.getZoom() - 1);
  }

  patchBox(row) {
    return box(this.corners[2 * row], this.corners[2 * row + 1], this.view.side, this.view.side);
  }

  paint(groups) {
    this.layer?.remove();
    this.layer = new PatchLayer({ side: this.view.side, groups, minZoom: -14, zIndex: 2 }).addTo(this.map);
  }

  pointAt(row) {
    if (!(2 * row < this.corners.length)) return;
    this.marker?.remove();
    this.marker = L.rectangle(this.patchBox(row), { color: "black", weight: 3, fill: false }).addTo(this.map);
    this.map.fitBounds(this.patchBox(row).pad(3), { animate: false });
  }
}
