// Fetches a host's history: on a run's page that of the run's whole line of retries, and otherwise that of all runs.

import { lineOf, pollRuns } from './line.js';
import { poll } from './poll.js';

/**
 * Calls onHistory whenever a part of the history has been read. In the history that it gets, each record of a check has
 * `check` set, and `spansRuns` tells whether records may be of other runs than the given one.
 */
export function followHistory(run, host, signal, onHistory, onError) {
  const own = run ?? '';
  const answers = new Map(); // by run
  let checks; // the ids of the runs that are checks
  const tell = () => {
    if (!checks || [...answers.values()].includes(undefined)) return;
    const all = [...answers.values()];
    const records = all.flatMap((answer) => answer.records).map((record) => ({ ...record, check: checks.has(record.run) }))
      .sort((a, b) => Date.parse(a.time) - Date.parse(b.time));
    onHistory({ ...answers.get(own), records, cut: all.some(({ cut }) => cut), spansRuns: !run || all.length > 1 });
  };
  const follow = (id) => {
    if (answers.has(id)) return;
    answers.set(id, undefined);
    poll('history', () => ({ run: id, host }), signal, (answer, took) => {
      answers.set(id, answer);
      tell();
      return Math.max(1500, 5 * took);
    }, onError);
  };
  follow(own);
  pollRuns(signal, (runs) => {
    checks = new Set(runs.filter(({ check }) => check).map((report) => report.run));
    for (const report of lineOf(runs, own)) follow(report.run);
    tell();
  }, onError);
}
