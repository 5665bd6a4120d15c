// @ts-check
"use strict";

/** @typedef {{played: number, reward: number, reward_ci95: number, pass: number, pass_ci95: number}} Episode */
/** @typedef {{tasks: number, episodes: Episode[]}} Figures */
/**
 * @typedef {object} Extras
 * @property {Record<string, Figures>} by_opponent
 * @property {Record<string, number> | null} reference
 * @property {Record<string, number>} [exact]
 * @property {Record<string, (number | null)[]>} [metrics]
 * @property {number} faults
 * @property {number} dropped
 */
/** @typedef {Figures & Extras} Evaluation */
/** @typedef {{episode: number, kind: string, response: string, action: string, note: string, valid: boolean}} Turn */
/**
 * @typedef {object} Sample
 * @property {number} update
 * @property {number} task
 * @property {string | null} opponent
 * @property {string | null} seat
 * @property {{observations: string[], reward: number}[]} episodes
 * @property {Turn[]} turns
 * @property {string} prompt
 */
/**
 * @typedef {object} Run
 * @property {string} name
 * @property {string} group
 * @property {number} updates
 * @property {number} faults
 * @property {number} dropped
 * @property {[string, string][]} settings
 * @property {(Record<string, number> & {rewards: number[], metrics: Record<string, number>})[]} training
 * @property {{update: number, report: Evaluation}[]} validations
 * @property {{name: string, report: Evaluation}[]} tests
 * @property {Sample[]} transcripts
 */

/** @type {{title: string, table: string[][] | null, runs: Run[]}} */
const data = JSON.parse(document.getElementById("data")?.textContent ?? "");
const { runs } = data;
const groups = runs.map((run, index) => (run.group ? `group ${run.group}` : `run ${index}`));
const colourOf = (/** @type {Run} */ run) => [...new Set(groups)].indexOf(groups[runs.indexOf(run)]);
const runLegend = () =>
  legend(runs.length > 1 ? runs.map((run) => ({ name: run.group || run.name, colour: colourOf(run) })) : []);

const EXACT = { no_memory: "without memory", best_adaptive: "best possible", known_opponent: "opponent known" };
const HEALTH = {
  action_entropy: "Entropy of actions",
  note_entropy: "Entropy of notes",
  kl: "KL from the reference",
  clipped: "Share of tokens clipped",
  invalid: "Share of invalid responses",
  no_signal: "Share of groups with no signal",
  trimmed: "Share of prompts trimmed",
  speed: "Tokens a second",
};

/** Drawn only for runs that have any. */
const MISHAPS = { truncated: "Share of episodes cut short", faults: "Faults in an update" };

/** Each run's latest exact values. */
const known = runs.flatMap((run) => [...run.tests.slice(0, 1), ...run.validations.slice(-1)].slice(0, 1))
  .map(({ report }) => new Map(Object.entries({ ...report.reference, ...report.exact })));
/** Those of a reward, with the user's own names. */
const REWARDS = {
  ...Object.fromEntries(known.flatMap((values) => [...values.keys()]).filter((name) => name !== "winnable")
    .map((name) => [name, name])),
  ...EXACT,
};

/** The exact values that every run shares. @param {Record<string, string>} names @returns {Exact[]} */
function exact(names) {
  return Object.entries(names).flatMap(([key, name]) => {
    const [value, ...others] = new Set(known.map((values) => values.get(key)));
    return value === undefined || others.length > 0 ? [] : [/** @type {Exact} */ ([name, value])];
  });
}

/** @param {Run} run @param {number} n @param {"reward" | "pass"} key @returns {Point[]} */
const validated = (run, n, key) =>
  run.validations.map(({ update, report: { episodes } }) => ({
    x: update,
    y: key === "pass" || episodes[n]?.played ? episodes[n]?.[key] : null,
    margin: runs.length > 1 ? 0 : episodes[n]?.[`${key}_ci95`],
  }));

/** @param {Run} run @param {number} n @returns {Point[]} */
const trained = (run, n) => run.training.map((point) => ({ x: point.update, y: point.rewards[n] }));

/** @param {(run: Run) => Point[]} points @returns {Series[]} */
const byRun = (points) => runs.map((run) => ({ name: run.name, colour: colourOf(run), points: points(run) }));

/** One run has a line for each episode. Several have a chart for each. @returns {Element[]} */
function learning() {
  const count = (/** @type {Run} */ run) => Number(new Map(run.settings).get("meta.episodes"));
  const episodes = Array.from({ length: Math.max(...runs.map(count)) }, (_, n) => n);
  const winnable = exact({ winnable: "winnable" });
  const byEpisode = (/** @type {(n: number) => Point[]} */ points) =>
    episodes.map((n) => ({ name: `episode ${n + 1}`, colour: n, points: points(n) }));
  const charts = runs.length === 1
    ? [
      chart("Reward in validation", byEpisode((n) => validated(runs[0], n, "reward")), exact(REWARDS), 280),
      chart("Reward in training", byEpisode((n) => trained(runs[0], n)), [], 280),
      chart("Tasks won so far, in validation", byEpisode((n) => validated(runs[0], n, "pass")), winnable, 280),
    ]
    : [
      ...episodes.map((n) =>
        chart(`Episode ${n + 1}: reward in validation`, byRun((run) => validated(run, n, "reward")), exact(REWARDS), 260)),
      chart("Last episode: reward in training",
        byRun((run) => trained(run, (run.training[0]?.rewards.length ?? 1) - 1)), [], 260),
      chart("Tasks ever won, in validation", byRun((run) => validated(run, count(run) - 1, "pass")), winnable, 260),
    ];
  return [
    make("h2", {}, "Learning, by update"),
    runs.length === 1 ? legend(byEpisode(() => [])) : runLegend(),
    make("div", { class: "grid wide" }, ...charts),
  ];
}

/** @returns {Element[]} */
function health() {
  const points = runs.flatMap((run) => run.training);
  const mishaps = Object.entries(MISHAPS).filter(([key]) => points.some((point) => point[key] > 0));
  const names = [...new Set(points.flatMap((point) => Object.keys(point.metrics)))].sort();
  const own = names.map((name) =>
    chart(name, byRun((run) => run.training.map((point) => ({ x: point.update, y: point.metrics[name] }))), [], 150));
  const charts = [...Object.entries(HEALTH), ...mishaps].map(([key, title]) =>
    chart(title, byRun((run) => run.training.map((point) => ({ x: point.update, y: point[key] }))), [], 150));
  return [
    ...(own.length ? [make("h2", {}, "The environment's metrics, by update"), make("div", { class: "grid" }, ...own)] : []),
    make("h2", {}, "Health, by update"),
    runLegend(),
    make("div", { class: "grid" }, ...charts),
  ];
}

/** @param {string[][]} lines the heading first @returns {Element} */
function table(lines) {
  const row = (/** @type {string[]} */ cells, /** @type {number} */ n) =>
    make("tr", {}, ...cells.map((cell) => make(n === 0 ? "th" : "td", {}, cell)));
  return make("div", { class: "scroll" }, make("table", {}, ...lines.map(row)));
}

/** @param {string} corner @param {[string, Figures][]} rows @returns {Element[]} */
function figures(corner, rows) {
  if (rows.length === 0) return [];
  const within = (/** @type {number} */ mean, /** @type {number} */ margin) =>
    `${mean.toFixed(3)} ± ${margin.toFixed(3)}`;
  const heading = [corner, "tasks", ...rows[0][1].episodes.map((_, n) => `episode ${n + 1}`), "ever won"];
  const lines = rows.map(([name, { tasks, episodes }]) => [
    name,
    String(tasks),
    ...episodes.map((episode) => (episode.played ? within(episode.reward, episode.reward_ci95) : "-")),
    ...episodes.slice(-1).map((episode) => within(episode.pass, episode.pass_ci95)),
  ]);
  return [table([heading, ...lines])];
}

/** @param {Run} run @returns {Element[]} */
function results(run) {
  const validation = run.validations.at(-1);
  const report = run.tests[0]?.report ?? validation?.report;
  if (!report) return [make("p", {}, "This run has not been evaluated yet.")];
  const source = run.tests.length ? "test tasks" : `validation tasks at update ${validation?.update}`;
  const rows = run.tests.length ? run.tests : [{ name: "all", report }];
  const metrics = Object.entries(report.metrics ?? {})
    .map(([name, means]) => [name, ...means.map((mean) => mean?.toFixed(3) ?? "-")]);
  return [
    make("p", {}, `Reward on ${source}, with 95% intervals.`),
    ...figures("agent", rows.map(({ name, report }) => [name, report])),
    ...figures("opponent/seat", Object.entries(report.by_opponent)),
    ...(metrics.length ? [table([["metric", ...report.episodes.map((_, n) => `episode ${n + 1}`)], ...metrics])] : []),
    ...(report.faults + report.dropped > 0
      ? [make("p", {}, `Faults: ${report.faults}. Tasks that they left out of these figures: ${report.dropped}.`)]
      : []),
  ];
}

/** @param {Sample} played @returns {Element} */
function sample(played) {
  const episodes = played.episodes.map(({ observations, reward }, n) => {
    const turns = played.turns.filter((turn) => turn.episode === n + 1).flatMap((turn, step) => {
      if (turn.kind === "reflect") return [make("div", { class: "note" }, `Note: ${turn.note}`)];
      const whole = make("details", {}, make("summary", {}, "The whole response"), make("pre", {}, turn.response));
      return [
        make("pre", { class: turn.valid ? "action" : "invalid" }, `> ${turn.action}${turn.valid ? "" : " (invalid)"}`),
        ...(turn.response.trim() === turn.action ? [] : [whole]),
        make("pre", {}, observations[step + 1]),
      ];
    });
    const heading = make("h3", {}, `Episode ${n + 1}: reward ${short(reward)}`);
    return make("article", {}, heading, make("pre", {}, observations[0]), ...turns);
  });
  const against = played.opponent ? `, against ${played.opponent}, in the ${played.seat} seat` : "";
  return make("div", { class: "sample" },
    make("h3", {}, `Update ${played.update}, task ${played.task}${against}`),
    make("div", { class: "grid wide" }, ...episodes),
    make("details", {}, make("summary", {}, "The last prompt"), make("pre", {}, played.prompt)));
}

/**
 * @param {string} name @param {string[]} options @param {() => void} changed
 * @returns {[Element, HTMLSelectElement]}
 */
function menu(name, options, changed) {
  const select = /** @type {HTMLSelectElement} */ (
    make("select", { name }, ...options.map((option) => make("option", {}, option))));
  select.addEventListener("change", changed);
  return [make("label", {}, `${name} `, select), select];
}

/** @param {Run} run @returns {Element[]} */
function transcripts(run) {
  if (run.transcripts.length === 0) return [];
  const updates = [...new Set(run.transcripts.map((played) => played.update))].reverse();
  const opponents = [...new Set(run.transcripts.flatMap((played) => played.opponent ?? []))].sort();
  const list = make("div", {});
  const show = () => {
    const wanted = opponents[opponent.selectedIndex - 1];
    const shown = run.transcripts.filter((played) =>
      played.update === updates[update.selectedIndex] && (wanted === undefined || played.opponent === wanted));
    list.replaceChildren(...(shown.length ? shown.map(sample) : [make("p", {}, "No sample matches.")]));
  };
  const [updateMenu, update] = menu("Update", updates.map(String), show);
  const [opponentMenu, opponent] = menu("Opponent", ["all", ...opponents], show);
  show();
  return [
    make("h2", {}, "Transcripts"),
    make("p", {}, "From training, where the agent explores. It never sees its opponent's name."),
    make("div", { class: "filters" }, updateMenu, ...(opponents.length ? [opponentMenu] : [])),
    list,
  ];
}

/** @param {Run} run @returns {Element} */
const about = (run) =>
  make("p", {}, [
    ...run.settings.map(([key, value]) => `${key} = ${value}`),
    `${run.updates} updates`,
    ...(run.faults + run.dropped > 0 ? [`${run.faults} faults in training, and ${run.dropped} groups dropped`] : []),
  ].join(" · "));

/** With several runs, a menu picks the one whose tables and transcripts are shown. @returns {Element[]} */
function details() {
  const body = make("div", {});
  const show = () => {
    const run = runs[chosen.selectedIndex];
    body.replaceChildren(about(run), ...results(run), ...transcripts(run));
  };
  const [runMenu, chosen] = menu("Run", runs.map((run) => run.name), show);
  show();
  return [make("h2", {}, "One run"), make("div", { class: "filters" }, runMenu), body];
}

document.title = `${data.title}: mage report`;
document.querySelector("main")?.append(
  make("h1", {}, data.title),
  ...(data.table
    ? [make("p", {}, "Reward on test tasks: means over seeds, with 95% intervals."), table(data.table)]
    : []),
  ...(runs.length === 1
    ? [about(runs[0]), ...learning(), make("h2", {}, "Results"), ...results(runs[0]), ...health(), ...transcripts(runs[0])]
    : [...learning(), ...health(), ...details()]),
);
