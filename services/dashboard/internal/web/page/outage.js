// The first section of a run's page: the targets that are out of service.

import { outOfService } from './cells.js';
import { h, icon } from './dom.js';
import { hostLink, linkToRun } from './parts.js';
import { link, route } from './route.js';
import { number, plural, spaced } from './text.js';

const maxExplained = 6; // up to this many targets get a line each
const firstNames = 100;

/** Returns the targets that are out of service, and their number. A report names only the first few. */
export function outage({ report, targets }) {
  const { count = 0, first = [] } = report.out_of_service ?? {};
  if (!targets) return { count, down: first.map((name) => ({ name, cells: [] })) };
  const down = targets.filter(outOfService);
  return { count: Math.max(down.length, report.finished ? count : 0), down };
}

function whatHappened(run, target) {
  const cell = target.cells.find((c) => c?.out_of_service);
  if (!cell) return '';
  const stage = run.report.stages[cell.stage].name;
  if (cell.status === 'pending') return `${stage}: waits for its retry to begin`;
  if (!cell.started) return `${stage}: still down from an earlier try`;
  return `${stage}: ${cell.message || spaced(cell.reason ?? cell.status)}`;
}

/** Says how the newest retry stands, because this run's list may be out of date. */
function afterRetry({ why }) {
  const count = why.out_of_service?.count;
  return h('p', 'In its newest retry, ', linkToRun(why.run), ', ',
    count ? `${number(count)} ${count === 1 ? 'is' : 'are'}` : 'none is', ' out of service.');
}

export function outageList(run, { count, down }) {
  const { retried } = run;
  const inFull = route().has('outage');
  const shown = inFull ? down : down.slice(0, firstNames);
  const name = (target) => hostLink(target.name, run.short(target.name));
  const verb = retried ? (count === 1 ? 'was left' : 'were left') : (count === 1 ? 'is' : 'are');
  return [
    h('header', icon('down', ''), h('h2', `${plural(count, 'target')} ${verb} out of service`), retried && afterRetry(run),
      down.length > firstNames
        && h('a', { href: link({ outage: inFull ? '' : 'all' }) }, inFull ? 'Show fewer' : 'Show all')),
    count <= maxExplained
      ? h('dl', shown.map((target) => [h('dt', name(target)), h('dd.message', whatHappened(run, target))]))
      : h('p.names', shown.map(name), count > shown.length && h('span', `and ${number(count - shown.length)} more`)),
  ];
}
