// @ts-check
"use strict";

/** @typedef {{mean: number, ci95: number}} Interval */
/** @typedef {{name: string, rating: Interval, against: (Interval | null)[], bounds: Bounds, forfeits: number}} Entrant */
/** @typedef {{environment: string, episodes: number, tasks: number, entrants: Entrant[]}} Tournament */

/** The cross-table as a heat map, the highest rated first. @param {Tournament} results @returns {Element[]} */
function heatMap({ environment, episodes, tasks, entrants }) {
  const order = entrants.map((_, n) => n).sort((a, b) => entrants[b].rating.mean - entrants[a].rating.mean);
  const largest = Math.max(1e-9, ...entrants.flatMap(({ against }) => against.map((won) => Math.abs(won?.mean ?? 0))));
  const cell = (/** @type {Interval | null} */ won) => {
    if (!won) return make("td", {});
    const tint = `var(${won.mean > 0 ? "--c0" : "--c1"}) ${(60 * Math.abs(won.mean) / largest).toFixed(0)}%`;
    return make("td", { style: `background: color-mix(in srgb, ${tint}, transparent)` },
      `${won.mean.toFixed(3)} `, make("small", {}, interval(won.mean, won.ci95, entrants[0].bounds)));
  };
  const row = (/** @type {number} */ own, /** @type {number} */ place) => {
    const { name, rating, against } = entrants[own];
    return make("tr", {}, make("th", {}, `${place + 1}. ${name}`),
      make("td", {}, `${rating.mean.toFixed(0)} ± ${rating.ci95.toFixed(0)}`), ...order.map((n) => cell(against[n])));
  };
  const heading = ["entrant", "rating", ...order.map((_, place) => `against ${place + 1}`)];
  return [
    make("p", {}, `${environment}: each row's reward in episode ${episodes}, on ${tasks} test tasks from both seats, ` +
      "with 95% intervals. Blue is a gain, and orange a loss. Ratings are on Elo's scale."),
    make("div", { class: "scroll" }, make("table", { class: "heat" },
      make("tr", {}, ...heading.map((text) => make("th", {}, text))), ...order.map(row))),
    ...entrants.filter(({ forfeits }) => forfeits > 0).map(({ name, forfeits }) =>
      make("p", {}, `${name} forfeited ${(100 * forfeits).toFixed(1)}% of its episodes.`)),
  ];
}
