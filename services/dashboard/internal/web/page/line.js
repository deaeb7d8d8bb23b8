// The first run and all its retries.

import { badge, h, icon } from './dom.js';
import { linkToRun } from './parts.js';
import { dateAndTime, number, shownStatus } from './text.js';

function step(report, isShown) {
  const down = report.out_of_service?.count;
  return h('li', { 'aria-current': isShown && 'page' },
    h('p', isShown ? h('b', report.run) : linkToRun(report.run), badge(shownStatus(report))),
    h('p.quiet', [dateAndTime(report.started), report.started_by, report.lost > 0 && `${number(report.lost)} lost`,
      down && `${number(down)} out of service`].filter(Boolean).join(' · ')));
}

/** Lists every run of the line. On a run that was retried, it also says that the page shows the past. */
export function retries({ line, report, retried, why }) {
  return line.length > 1 && [
    h('header', h('h2', 'Retries'), retried && h('p', icon('degraded', ''),
      ' This page shows how the run ended. It has been retried since: ', linkToRun(why.run, `go to ${why.run}`), '.')),
    h('ol', line.map((run) => step(run, run.run === report.run))),
  ];
}
