// @ts-check
"use strict";

/** @typedef {{x: number, y: number | null, margin?: number}} Point */
/** @typedef {{name: string, colour: number, points: Point[]}} Series */
/** @typedef {[name: string, value: number]} Exact */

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

/** @param {{name: string, colour: number}[]} series @returns {Element} */
function legend(series) {
  const distinct = new Map(series.map((line) => [line.colour, line.name]));
  const keys = [...distinct].map(([index, name]) =>
    make("span", {}, make("i", { style: `background: ${colour(index)}` }), name));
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
 * Lines against the update's number, with bands for their margins and dashes for exact values.
 * @param {Series[]} series @param {Exact[]} exact @param {number} width @param {number} height
 * @returns {Element[]}
 */
function draw(series, exact, width, height) {
  const known = (/** @type {Series} */ line) =>
    line.points.flatMap(({ x, y, margin = 0 }) => (typeof y === "number" ? [{ x, y, margin }] : []));
  const all = series.flatMap(known);
  if (all.length === 0) return [make("svg:text", { x: 0, y: 20 }, "Nothing yet")];
  const end = all.reduce((most, point) => Math.max(most, point.x), 1);
  const xs = ticks([0, end]).filter((value) => value <= end && Number.isInteger(value));
  const ys = ticks([
    ...all.flatMap(({ y, margin }) => [y - margin, y + margin]),
    ...exact.map(([, value]) => value),
  ]);
  const [left, right, top, bottom] = [48, width - 14, 12, height - 20];
  const x = (/** @type {number} */ value) => left + ((right - left) * value) / end;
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
    const [points, paint] = [known(line), colour(line.colour)];
    const edge = (/** @type {number} */ side) =>
      points.map((point) => `${x(point.x)},${y(point.y + side * point.margin)}`);
    const band = [...edge(1), ...edge(-1).reverse()].join(" ");
    const dots = points.length > 30 ? [] : points;
    return [
      make("svg:polygon", { points: band, fill: paint, opacity: 0.13 }),
      make("svg:polyline", { points: edge(0).join(" "), fill: "none", stroke: paint, "stroke-width": 1.8 },
        make("svg:title", {}, line.name)),
      ...dots.map((point) => make("svg:circle", { cx: x(point.x), cy: y(point.y), r: 2.5, fill: paint },
        make("svg:title", {}, `${line.name}, update ${short(point.x)}: ${short(point.y)}`))),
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
 * A chart that is drawn again at each new width, so that its text keeps its size.
 * @param {string} title @param {Series[]} series @param {Exact[]} exact @param {number} height
 * @returns {Element}
 */
function chart(title, series, exact, height) {
  const svg = make("svg:svg", { height, role: "img", "aria-label": title });
  const redraw = () => svg.replaceChildren(...draw(series, exact, svg.clientWidth || 300, height));
  addEventListener("resize", redraw);
  addEventListener("DOMContentLoaded", redraw);
  return make("figure", {}, make("figcaption", {}, title), svg);
}
