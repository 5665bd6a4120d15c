// @ts-check
"use strict";

/** @typedef {{played: number, reward: number, reward_ci95: number, pass: number | null, pass_ci95: number}} Episode */
/** @typedef {{first: number, last: number, reward: {mean: number, ci95: number}}} Span */
/** @typedef {{tasks: number, episodes: Episode[], spans?: Span[], bounds: Bounds, total?: {mean: number, ci95: number}}} Figures */
/**
 * @typedef {object} Extras
 * @property {Record<string, Figures>} by_opponent
 * @property {Record<string, number> | null} reference
 * @property {Record<string, number>} [exact]
 * @property {Record<string, (number | null)[]>} [metrics]
 * @property {{value: number}} [exploitability]
 * @property {number} [room]
 */
/** @typedef {Figures & Extras} Evaluation */
/** @typedef {{episode: number, kind: string, aside: boolean, response: string, action: string, note: string, valid: boolean, advantage: number | null}} Turn */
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
 * @property {string} [environment] its name, if it is one of a mix
 * @property {{verdict: string | null, table: string[][]}} [mix] the whole mix's test, beside its first environment
 * @property {string | null} verdict
 * @property {string[]} losses
 * @property {number} updates
 * @property {boolean} stop_on_win
 * @property {string | null} stand_in
 * @property {number} faults
 * @property {number} dropped
 * @property {[string, string][]} settings
 * @property {(Record<string, number> & {rewards: number[], metrics: Record<string, number>})[]} training
 * @property {{update: number, report: Evaluation}[]} validations
 * @property {{name: string, report: Evaluation}[]} tests
 * @property {{snapshots: {update: number, rating: Record<string, number>, shortfall: number}[]} | null} league
 * @property {{seen: string, before: string, after: string}[]} notes
 * @property {{update: number, task: number, observations: string[], actions: string[], note: string}[]} checkpoint_notes
 * @property {{name: string, report: Evaluation}[]} evaluations what `mage eval` has found since
 * @property {Sample[]} transcripts
 */

/** @type {{title: string, table?: string[][] | null, runs: Run[], tournament?: Tournament}} */
const data = JSON.parse(document.getElementById("data")?.textContent ?? "");
/** Those that are shown. Of mixes, that is one environment at a time. */
let { runs } = data;
const groupOf = (/** @type {Run} */ run) => (run.group ? `group ${run.group}` : `run ${runs.indexOf(run)}`);
const colourOf = (/** @type {Run} */ run) => colour([...new Set(runs.map(groupOf))].indexOf(groupOf(run)));
const runLegend = () =>
  legend(runs.length > 1 ? runs.map((run) => ({ name: run.group || run.name, colour: colourOf(run) })) : []);

const EXACT = {
  no_memory: "without memory",
  best_adaptive: "best possible",
  known_opponent: "opponent known",
  never_asking: "without asking",
};
const TOTALS = { no_memory_total: "without memory", best_total: "best possible" };
const HEALTH = {
  action_entropy: "Entropy of actions",
  note_entropy: "Entropy of notes",
  label_probability: "Probability of a replay's label",
  kl: "KL from the reference",
  clipped: "Share of tokens clipped",
  invalid: "Share of invalid responses",
  no_signal: "Share of groups with no signal",
  trimmed: "Share of prompts trimmed",
  cut_actions: "Share of actions cut short",
  cut_notes: "Share of notes cut short",
  action_length: "Tokens in an action",
  note_length: "Tokens in a note",
  speed: "Tokens computed a second",
  truncated: "Share of episodes cut short",
  faults: "Faults in an update",
};

/** Each run's latest exact values. */
const known = () => runs.flatMap((run) => [...run.tests.slice(0, 1), ...run.validations.slice(-1)].slice(0, 1))
  .map(({ report }) => new Map(Object.entries({ ...report.reference, ...report.exact })));
/** Those of a reward, with the user's own names. */
const rewardNames = () => ({
  ...Object.fromEntries(known().flatMap((values) => [...values.keys()])
    .filter((name) => name !== "winnable" && !Object.hasOwn(TOTALS, name)).map((name) => [name, name])),
  ...EXACT,
});

/** The exact values that every run shares. @param {Record<string, string>} names @returns {Exact[]} */
function exact(names) {
  return Object.entries(names).flatMap(([key, name]) => {
    const [value, ...others] = new Set(known().map((values) => values.get(key)));
    return value === undefined || others.length > 0 ? [] : [/** @type {Exact} */ ([name, value])];
  });
}

/** @param {Run} run @param {number} n @param {"reward" | "pass"} key @returns {Point[]} */
const validated = (run, n, key) =>
  run.validations.map(({ update, report: { episodes, bounds } }) => ({
    x: update,
    bounds: key === "pass" ? [0, 1] : bounds,
    y: key === "pass" || episodes[n]?.played ? episodes[n]?.[key] : null,
    margin: runs.length > 1 ? 0 : episodes[n]?.[`${key}_ci95`],
  }));

/** @param {Run} run @param {number} n @returns {Point[]} */
const trained = (run, n) => run.training.map((point) => ({ x: point.update, y: point.rewards[n] }));

/** @param {(run: Run) => Point[]} points @returns {Series[]} */
const byRun = (points) => runs.map((run) => ({ name: run.name, colour: colourOf(run), points: points(run) }));

/** @param {Run} run @returns {number} */
const count = (run) => Number(new Map(run.settings).get("meta.episodes"));

/** A run's test or, without one, its last validation. @param {Run} run @returns {Run["tests"]} */
const evaluated = (run) =>
  run.tests.length ? run.tests : run.validations.slice(-1).map(({ report }) => ({ name: "all", report }));

/**
 * Reward against episode: one run beside its controls, or several runs. Where a win ends play, later episodes have
 * only the tasks that were lost, so it shows the share of all tasks won so far.
 * @returns {Element[]}
 */
function adaptation() {
  const key = runs.every((run) => run.stop_on_win) ? "pass" : "reward";
  const points = (/** @type {Figures | undefined} */ figures) =>
    figures?.spans?.map(({ first, last, reward }) => (
      { x: (first + last) / 2, bounds: figures.bounds, y: reward.mean, margin: runs.length > 1 ? 0 : reward.ci95 }
    )) ?? (figures?.episodes ?? []).map((episode, n) => ({
      x: n + 1,
      bounds: key === "pass" ? [0, 1] : figures?.bounds,
      y: key === "pass" || episode.played ? episode[key] : null,
      margin: runs.length > 1 ? 0 : episode[`${key}_ci95`],
    }));
  const series = runs.length === 1
    ? evaluated(runs[0]).map(({ name, report }, n) => ({ name, colour: colour(n), points: points(report) }))
    : byRun((run) => points(evaluated(run)[0]?.report));
  const tasks = `${runs.every((run) => run.tests.length) ? "test" : "validation"} tasks`;
  const size = { height: 300, across: "episode" };
  const charts = key === "pass"
    ? chart(`Share of ${tasks} won so far`, series, { ...size, exact: exact({ winnable: "winnable" }), isShare: true })
    : chart(`Reward on ${tasks}. Dashes are exact values for the last episode`, series,
      { ...size, exact: exact(rewardNames()) });
  return section("Adaptation, by episode", runs.length === 1 ? legend(series) : runLegend(), charts, "grid wide");
}

/** The most episodes that have a line each. */
const LINES = 10;

/**
 * One run has a line for each episode, or for evenly spaced ones. Several have a chart for the first and the last.
 * @returns {Element[]}
 */
function learning() {
  const [only] = runs;
  const lines = Math.min(count(only), LINES);
  const byEpisode = (/** @type {(n: number) => Point[]} */ points) =>
    Array.from({ length: lines }, (_, index) => {
      const n = Math.round((index * (count(only) - 1)) / Math.max(lines - 1, 1));
      const isLast = n === count(only) - 1;
      const line = points(n).map((point) => (isLast ? point : { ...point, margin: 0 }));
      return { name: `episode ${n + 1}`, colour: shade(n, count(only)), points: line };
    });
  const rewards = { height: 280, exact: exact(rewardNames()) };
  const shares = { height: 280, exact: exact({ winnable: "winnable" }), isShare: true };
  const charts = runs.length === 1
    ? [
      chart("Reward in validation", byEpisode((n) => validated(only, n, "reward")), rewards),
      chart("Reward in training", byEpisode((n) => trained(only, n)), rewards),
      chart("Tasks won so far, in validation", byEpisode((n) => validated(only, n, "pass")), shares),
    ]
    : [
      chart("First episode: reward in validation", byRun((run) => validated(run, 0, "reward")), rewards),
      chart("Last episode: reward in validation", byRun((run) => validated(run, count(run) - 1, "reward")), rewards),
      chart("Last episode: reward in training",
        byRun((run) => trained(run, (run.training.at(-1)?.rewards.length ?? 1) - 1)), rewards),
      chart("Tasks ever won, in validation", byRun((run) => validated(run, count(run) - 1, "pass")), shares),
    ];
  const exploitability = byRun((run) =>
    run.validations.map(({ update, report }) => ({ x: update, y: report.exploitability?.value ?? null })));
  const rating = byRun((run) => run.training.map((point) => ({ x: point.update, y: point.rating })));
  charts.push(
    chart("Exploitability of the first episode", exploitability, { height: 280, includes: [0] }),
    chart("Rating in its league", rating, { height: 280 }),
  );
  const key = runs.length === 1 ? legend(byEpisode(() => [])) : runLegend();
  return section("Learning, by update", key, charts.flat(), "grid wide");
}

/** @returns {Element[]} */
function health() {
  const names = new Set(runs.flatMap((run) => run.training).flatMap((point) => Object.keys(point.metrics)));
  const small = (/** @type {string} */ title, /** @type {(point: Run["training"][0]) => number} */ of) =>
    chart(title, byRun((run) => run.training.map((point) => ({ x: point.update, y: of(point) }))),
      { height: 150, includes: [0] });
  const own = [...names].sort().flatMap((name) => small(name, (point) => point.metrics[name]));
  const charts = Object.entries(HEALTH).flatMap(([key, title]) => small(title, (point) => point[key]));
  return [
    ...section("The environment's metrics, by update", runLegend(), own, "grid"),
    ...section("Health, by update", runLegend(), charts, "grid"),
  ];
}

/** @param {{verdict: string | null}} run @returns {Element[]} */
function verdict(run) {
  if (!run.verdict) return [];
  const [finding, ...reasons] = run.verdict.split("\n");
  return [make("article", { class: "verdict" }, make("h2", {}, finding), ...reasons.map((line) => make("p", {}, line)))];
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
  const within = (/** @type {number} */ mean, /** @type {number} */ margin, /** @type {Bounds} */ bounds) =>
    `${mean.toFixed(3)} ${interval(mean, margin, bounds)}`;
  const columns = rows[0][1].spans?.map(({ first, last }) => `episodes ${first}-${last}`)
    ?? rows[0][1].episodes.map((_, n) => `episode ${n + 1}`);
  const heading = [corner, "tasks", ...columns, "total", "ever won"];
  const lines = rows.map(([name, { tasks, episodes, spans, bounds, total }]) => [
    name,
    String(tasks),
    ...(spans?.map(({ reward }) => within(reward.mean, reward.ci95, bounds))
      ?? episodes.map((episode) => (episode.played ? within(episode.reward, episode.reward_ci95, bounds) : "-"))),
    total ? within(total.mean, total.ci95, [bounds[0] * episodes.length, bounds[1] * episodes.length]) : "-",
    ...episodes.slice(-1).map((episode) => (episode.pass === null ? "-" : within(episode.pass, episode.pass_ci95, [0, 1]))),
  ]);
  const all = [heading, ...lines];
  // Many episodes go down the page.
  const isLong = columns.length > Math.max(4, rows.length);
  return [table(isLong ? heading.map((_, n) => all.map((line) => line[n])) : all)];
}

/** @param {Run} run @returns {Element[]} */
function results(run) {
  const rows = evaluated(run);
  const report = rows[0]?.report;
  if (!report) return [make("p", {}, "This run has not been evaluated yet.")];
  const source = run.tests.length ? "test tasks" : `validation tasks at update ${run.validations.at(-1)?.update}`;
  const totals = exact(TOTALS).map(([name, value]) => ` In total, ${name}: ${value.toFixed(3)}.`).join("");
  const metrics = Object.entries(report.metrics ?? {})
    .map(([name, means]) => [name, ...means.map((mean) => mean?.toFixed(3) ?? "-")]);
  return [
    make("p", {}, `Reward on ${source}, with 95% intervals.${totals}`),
    ...figures("agent", rows.map(({ name, report }) => [name, report])),
    ...figures("opponent/seat", Object.entries(report.by_opponent)),
    ...(metrics.length ? [table([["metric", ...report.episodes.map((_, n) => `episode ${n + 1}`)], ...metrics])] : []),
    ...(report.exploitability
      ? [make("p", {}, `A best reply wins ${report.exploitability.value.toFixed(4)} in the first episode.`)]
      : []),
    ...(run.league ? [table([["league", "rating", "groups that the agent lost"], ...run.league.snapshots.map(
      ({ update, rating, shortfall }) => [`update ${update}`,
        `${rating.rating.toFixed(0)} ± ${(1.96 * rating.deviation).toFixed(0)}`, `${(100 * shortfall).toFixed(0)}%`])])] : []),
    ...[run.stand_in ?? [], run.losses].flat().map((line) => make("p", {}, line)),
  ];
}

/** @param {Run} run @returns {Element[]} */
function notes(run) {
  if (run.notes.length === 0) return [];
  const pairs = run.notes.map(({ seen, before, after }) =>
    make("article", {}, make("pre", {}, seen),
      make("div", { class: "note" }, `Before: ${before}`), make("div", { class: "note" }, `After: ${after}`)));
  return [
    make("h2", {}, "Notes, before and after RL"),
    make("p", {}, "How the first test tasks' first episodes ended, and what the agent wrote on each."),
    make("div", { class: "grid wide" }, ...pairs),
  ];
}

/** Each checkpoint's note on the same tasks, where it differs from the one before. @param {Run} run @returns {Element[]} */
function changingNotes(run) {
  const tasks = [...new Set(run.checkpoint_notes.map(({ task }) => task))].map((task) => {
    const all = run.checkpoint_notes.filter((sample) => sample.task === task);
    const changes = all.filter(({ note }, n) => note !== all[n - 1]?.note).map(({ update, observations, actions, note }) =>
      make("details", {}, make("summary", {}, `Update ${update}: ${note}`),
        make("pre", {}, observations.map((seen, n) => (n === 0 ? seen : `> ${actions[n - 1]}\n${seen}`)).join("\n"))));
    return make("article", {}, make("h3", {}, `Validation task ${task}`), ...changes);
  });
  return tasks.length === 0 ? [] : [
    make("h2", {}, "Notes, by checkpoint"),
    make("p", {}, "The note on each task's first episode, whenever it changed. Open one to see the episode."),
    make("div", { class: "grid wide" }, ...tasks),
  ];
}

/** @param {Run} run @returns {Element[]} */
const laterEvaluations = (run) => run.evaluations.length === 0 ? [] : [
  make("h2", {}, "Later evaluations"),
  ...run.evaluations.flatMap(({ name, report }) => figures("mage eval", [[name, report]])),
];

/** @param {Turn} turn @returns {string} */
const advantage = (turn) => (turn.advantage ? `  [advantage ${short(turn.advantage)}]` : "");

/** @param {Sample} played @returns {Element} */
function sample(played) {
  const episodes = played.episodes.map(({ observations, reward }, n) => {
    const turns = played.turns.filter((turn) => turn.episode === n + 1).flatMap((turn, step) => {
      if (turn.kind === "reflect") return [make("div", { class: "note" }, `${turn.aside ? "Aside" : "Note"}: ${turn.note}${advantage(turn)}`)];
      const whole = make("details", {}, make("summary", {}, "The whole response"), make("pre", {}, turn.response));
      return [
        make("pre", { class: turn.valid ? "action" : "invalid" }, `> ${turn.action}${turn.valid ? "" : " (invalid)"}${advantage(turn)}`),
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
    body.replaceChildren(...verdict(run), about(run), ...results(run), ...laterEvaluations(run), ...notes(run),
      ...changingNotes(run), ...transcripts(run));
  };
  const [runMenu, chosen] = menu("Run", runs.map((run) => run.name), show);
  show();
  return [make("h2", {}, "One run"), make("div", { class: "filters" }, runMenu), body];
}

/** @returns {Element[]} */
const view = () => runs.length === 1
  ? [about(runs[0]), ...verdict(runs[0]), ...adaptation(), ...learning(), make("h2", {}, "Results"),
    ...results(runs[0]), ...laterEvaluations(runs[0]), ...notes(runs[0]), ...changingNotes(runs[0]),
    ...health(), ...transcripts(runs[0])]
  : [...adaptation(), ...learning(), ...health(), ...details()];

/** One mix's environments side by side. @returns {Element[]} */
function overview() {
  const { mix } = data.runs[0];
  const series = data.runs.filter((run) => run.validations.length > 0).map((run, n) => ({
    name: run.environment ?? "",
    colour: colour(n),
    points: run.validations.map(({ update, report }) => ({ x: update, y: report.room ?? null })),
  }));
  const rooms = chart("Share of the room, in validation", series, { height: 300, includes: [0, 1] });
  return [
    ...(mix ? [...verdict(mix), make("p", {}, "The last episode on test tasks, with 95% intervals."), table(mix.table)] : []),
    ...section("Learning, by environment", legend(series), rooms, "grid wide"),
  ];
}

/** With a mix among the runs, a menu picks the environment that is shown. @returns {Element[]} */
function environments() {
  const names = [...new Set(data.runs.map((run) => run.environment))];
  const body = make("div", {});
  const show = () => {
    runs = data.runs.filter((run) => run.environment === names[chosen.selectedIndex]);
    body.replaceChildren(...view());
  };
  const [list, chosen] = menu("Environment", names.map((name) => name ?? "(no mix)"), show);
  show();
  const isOneMix = new Set(data.runs.map((run) => run.name)).size === 1 && names.length === data.runs.length;
  return [...(isOneMix ? overview() : []), make("h2", {}, "One environment"), make("div", { class: "filters" }, list), body];
}

document.title = `${data.title}: mage report`;
document.querySelector("main")?.append(
  make("h1", {}, data.title),
  ...(data.table
    ? [make("p", {}, "Reward on test tasks: means over seeds, with 95% intervals."), table(data.table)]
    : []),
  ...(data.tournament ? heatMap(data.tournament) : runs.some((run) => run.environment) ? environments() : view()),
);
