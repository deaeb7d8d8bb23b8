// A run and its retries form a line. It is taken from the list of runs, because each run may have a store of its own.

import { badge, h, icon } from './dom.js';
import { poll } from './poll.js';
import { runLink } from './route.js';
import { dateAndTime, number, shownStatus } from './text.js';

/** Returns the reports of the line that a run is in, oldest first. runs is the list of all runs, newest first. */
export function lineOf(runs, id) {
  const named = (name) => runs.find(({ run }) => run === name);
  // An id can be used again after its run has been deleted, so a retry must also be the later run.
  const follows = (next, run) => next.retry_of === run.run && Date.parse(next.started) >= Date.parse(run.started);
  const line = [named(id)].filter(Boolean);
  const find = (test) => line.length > 0 && runs.find((run) => !line.includes(run) && test(run));
  for (let run; (run = find((earlier) => follows(line[0], earlier)));) line.unshift(run);
  const chosen = (next, run) => follows(next, run) && (run.retried_by ?? next.run) === next.run;
  for (let run; (run = find((next) => chosen(next, line.at(-1))));) line.push(run);
  return line;
}

/** Calls onRuns with the list of all runs, again and again. */
export const pollRuns = (signal, onRuns, onError) => poll('runs', () => ({}), signal, ({ runs }, took) => {
  onRuns(runs ?? []);
  return Math.max(1500, 10 * took);
}, onError);

function step(report, isShown) {
  const down = report.out_of_service?.count;
  return h('li', { 'aria-current': isShown && 'page' },
    h('p', isShown ? h('b', report.run) : h('a', { href: runLink(report.run) }, report.run), badge(shownStatus(report))),
    h('p.quiet', [dateAndTime(report.started), report.started_by, report.lost > 0 && `${number(report.lost)} lost`,
      down && `${number(down)} out of service`].filter(Boolean).join(' · ')));
}

/** Lists every run of the line. On a run that was retried, it also says that the page shows the past. */
export function retries({ line, report, newest, newestID }) {
  const fresher = (listed) => [report, newest?.report].find((known) => known?.run === listed.run) ?? listed;
  return line.length > 1 && [
    h('header', h('h2', 'Retries'), newestID !== report.run && h('p', icon('degraded', ''),
      ' This page shows how the run ended. It has been retried since: ',
      h('a', { href: runLink(newestID) }, `go to ${newestID}`), '.')),
    h('ol', line.map((run) => step(fresher(run), run.run === report.run))),
  ];
}
