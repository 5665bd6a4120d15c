// @ts-check
"use strict";

/** @typedef {{x: number, y: number | null, margin?: number, bounds?: Bounds}} Point */
/** @typedef {[least: number, most: number]} Bounds */
/** @typedef {{name: string, colour: string, points: Point[]}} Series */
/** @typedef {[name: string, value: number]} Exact */
/**
 * @typedef {object} Frame
 * @property {number} height
 * @property {Exact[]} [exact] Drawn as dashes.
 * @property {number[]} [includes] Values that the vertical axis must reach.
 * @property {boolean} [isShare] Whether the vertical axis runs from 0 to 1.
 * @property {"update" | "episode"} [across] Updates count from 0, and episodes from 1.
 */

/**
 * An element. A string among its children becomes a text node, and never markup.
 * @param {string} tag `svg:` in front makes it part of a drawing.
 * @param {Record<string, string | number>} attributes
 * @param {...(Node | string)} children
 * @returns {Element}
 */
function make(tag, attributes, ...children) {
  const element = tag.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4))
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** @param {number} index @returns {string} */
const colour = (index) => `var(--c${index % 8})`;

/** Episode `n` of `count`. A few have a colour each, and many shade from first to last.
 * @param {number} n @param {number} count @returns {string} */
const shade = (n, count) =>
  count <= 4 ? colour(n) : `color-mix(in oklch, var(--last) ${(100 * n) / (count - 1)}%, var(--first))`;

/** The ends of an interval, which stop at what its figure can be.
 * @param {number} mean @param {number} margin @param {Bounds} [bounds] @returns {number[]} */
const ends = (mean, margin, [least, most] = [-Infinity, Infinity]) =>
  [Math.max(least, mean - margin), Math.min(most, mean + margin)];

/** That interval, to follow its mean. @param {number} mean @param {number} margin @param {Bounds} [bounds] @returns {string} */
function interval(mean, margin, bounds) {
  const shown = Math.max(margin, 0.001);
  const [low, high] = ends(mean, shown, bounds);
  return low === mean - shown && high === mean + shown ? `± ${shown.toFixed(3)}` : `(${low.toFixed(3)} to ${high.toFixed(3)})`;
}

/** @param {Series} line @returns {{x: number, y: number, band: number[]}[]} */
const drawn = (line) =>
  line.points.flatMap(({ x, y, margin = 0, bounds }) => (typeof y === "number" ? [{ x, y, band: ends(y, margin, bounds) }] : []));

/** @param {{name: string, colour: string}[]} series @returns {Element} */
function legend(series) {
  const distinct = new Map(series.map((line) => [line.colour, line.name]));
  const keys = [...distinct].map(([paint, name]) =>
    make("span", {}, make("i", { style: `background: ${paint}` }), name));
  return make("div", { class: "legend" }, ...keys);
}

/** About four round numbers that enclose `values`. @param {number[]} values @returns {number[]} */
function ticks(values) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  const rough = (high - low > 1e-9 ? high - low : Math.abs(high) || 4) / 4;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * ([1, 2, 2.5, 5].find((size) => size * unit >= rough) ?? 10);
  const first = Math.floor(low / step);
  const length = Math.max(1, Math.ceil(high / step) - first) + 1;
  return Array.from({ length }, (_, n) => (first + n) * step);
}

/** @param {number} value @returns {string} */
function short(value) {
  const size = Math.abs(value);
  const notation = size >= 1e4 ? "compact" : size > 0 && size < 1e-3 ? "scientific" : "standard";
  return new Intl.NumberFormat("en", { notation, maximumSignificantDigits: 4 }).format(value + 0);
}

/**
 * Lines, with bands for their margins.
 * @param {Series[]} series @param {Frame} frame @param {number} width
 * @returns {Element[]}
 */
function draw(series, { height, exact = [], includes = [], isShare = false, across: unit = "update" }, width) {
  const all = series.flatMap(drawn);
  const start = unit === "episode" ? 1 : 0;
  const end = all.reduce((most, point) => Math.max(most, point.x), start + 1);
  const xs = end <= 12
    ? Array.from({ length: end - start + 1 }, (_, n) => start + n)
    : ticks([0, end]).filter((value) => value >= start && value <= end && Number.isInteger(value));
  const ys = isShare ? [0, 0.25, 0.5, 0.75, 1] : ticks([
    ...all.flatMap(({ band }) => band),
    ...exact.map(([, value]) => value),
    ...includes,
  ]);
  const [left, right, top, bottom] = [48, width - 14, 12, height - 20];
  const x = (/** @type {number} */ value) => left + ((right - left) * (value - start)) / (end - start);
  const y = (/** @type {number} */ value) =>
    bottom - ((bottom - top) * (value - ys[0])) / (ys[ys.length - 1] - ys[0]);
  const across = (/** @type {number} */ value, /** @type {string} */ kind) =>
    make("svg:line", { x1: left, x2: right, y1: y(value), y2: y(value), class: kind });

  const axes = [
    ...ys.map((value) => across(value, "rule")),
    ...ys.map((value) =>
      make("svg:text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, short(value))),
    ...xs.map((value) =>
      make("svg:text", { x: x(value), y: height - 4, "text-anchor": "middle" }, short(value))),
  ];
  const lines = series.flatMap((line) => {
    const [points, paint] = [drawn(line), line.colour];
    const edge = (/** @type {number} */ side) =>
      points.map((point) => `${x(point.x)},${y([point.band[0], point.y, point.band[1]][side + 1])}`);
    const band = [...edge(1), ...edge(-1).reverse()].join(" ");
    const dots = points.length > 30 ? [] : points;
    return [
      make("svg:polygon", { points: band, style: `fill: ${paint}`, opacity: 0.13 }),
      make("svg:polyline", { points: edge(0).join(" "), fill: "none", style: `stroke: ${paint}`, "stroke-width": 1.8 },
        make("svg:title", {}, line.name)),
      ...dots.map((point) => make("svg:circle", { cx: x(point.x), cy: y(point.y), r: 2.5, style: `fill: ${paint}` },
        make("svg:title", {}, `${line.name}, ${unit} ${short(point.x)}: ${short(point.y)}`))),
    ];
  });
  // Labels take turns at the two ends, since their values may lie close together.
  const marks = exact.flatMap(([name, value], n) => {
    const place = n % 2 ? { x: left + 4 } : { x: right, "text-anchor": "end" };
    const label = `${name} ${value.toFixed(3)}`;
    return [across(value, "exact"), make("svg:text", { ...place, y: y(value) + (n ? -4 : 13), class: "label" }, label)];
  });
  return [...axes, ...lines, ...marks];
}

/**
 * A chart that is drawn again at each new width, so that its text keeps its size. One that would
 * show nothing but zeros is left out.
 * @param {string} title @param {Series[]} series @param {Frame} frame @returns {Element[]}
 */
function chart(title, series, frame) {
  if (series.flatMap(drawn).every(({ y }) => y === 0) && !(frame.exact?.length && series.flatMap(drawn).length)) return [];
  const svg = make("svg:svg", { height: frame.height, role: "img", "aria-label": title });
  const redraw = () => svg.replaceChildren(...draw(series, frame, svg.clientWidth || 300));
  addEventListener("resize", redraw);
  addEventListener("DOMContentLoaded", redraw);
  return [make("figure", {}, make("figcaption", {}, title), svg)];
}

/**
 * Charts under a heading, if there are any.
 * @param {string} heading @param {Element} key @param {Element[]} charts @param {string} layout
 * @returns {Element[]}
 */
const section = (heading, key, charts, layout) =>
  charts.length ? [make("h2", {}, heading), key, make("div", { class: layout }, ...charts)] : [];
