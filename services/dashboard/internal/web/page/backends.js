// Says which backends cannot be asked, and since when.

import { h, icon } from './dom.js';
import { dateAndTime } from './text.js';

export const backends = { machine: 'MAAS', vm: 'libvirt', minion: 'Salt' };

function nameOf({ noun, worker, hypervisor }) {
  const via = worker.split('/')[1];
  return `${backends[noun]}${via ? ` ${via}` : ''}${hypervisor ? ` on ${hypervisor}` : ''}`;
}

const maxShown = 5;

/** Returns a short warning if any backend cannot be asked. */
export function backendWarning(all = []) {
  const names = new Set(all.filter(({ problem }) => problem).map(({ noun }) => backends[noun]));
  return names.size > 0 && `Cannot ask ${[...names].join(' or ')}`;
}

export function backendProblems(all = []) {
  const problems = all.filter(({ problem }) => problem);
  const unused = Object.keys(backends).filter((noun) => !all.some((backend) => backend.noun === noun));
  return [
    problems.slice(0, maxShown).map((backend) => h('p.problem', icon('degraded', ''),
      h('b', `${nameOf(backend)} cannot be asked since ${dateAndTime(backend.since)}`), `: ${backend.problem}`)),
    problems.length > maxShown && h('p.problem', `Nor can ${problems.slice(maxShown).map(nameOf).join(', ')}.`),
    unused.length > 0 && h('p.quiet', `No worker has reported for ${unused.map((noun) => backends[noun]).join(' or ')}.`),
  ];
}
