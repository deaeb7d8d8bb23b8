// The fleet page: the latest state that each backend reported for each host, whether or not a run involves the host.

import { h, icon, patch } from './dom.js';
import { filterBox, rowFilter } from './filter.js';
import { poll, showConnection } from './poll.js';
import { link, route } from './route.js';
import { column, hostColumn, Rows } from './rows.js';
import { commonDomain, duration, number, plural, shorten } from './text.js';

export const backends = { machine: 'MAAS', vm: 'libvirt', minion: 'Salt' };
const nouns = Object.keys(backends);

/** Maps a backend's name for a state to the muster status whose icon represents that state. */
export function statusOf(state) {
  if (/fail|broken|crashed|denied|rejected|unreachable/i.test(state)) return 'failed';
  if (/^(ready|deployed|running|reachable|accepted|registered)$/i.test(state)) return 'succeeded';
  return /^(commissioning|testing|deploying|releasing|disk erasing)$/i.test(state) ? 'running' : 'pending';
}

const hasFailure = (host) => nouns.some((noun) => host[noun] && statusOf(host[noun].state) === 'failed');

function stateCell(seen) {
  return h('span.sighting', seen && [
    icon(statusOf(seen.state), ''), seen.state, h('span.quiet', `${duration(seen.age_seconds * 1000)} ago`),
  ]);
}

/** Shows how many hosts are in each of a backend's states. Clicking a count filters the table by that state. */
function stateCounts(hosts, noun) {
  const byState = Map.groupBy(hosts.filter((host) => host[noun]), (host) => host[noun].state);
  const chip = (state) => {
    const chosen = route().get('state') === `${noun} ${state}`;
    return h('a', { href: link({ state: chosen ? '' : `${noun} ${state}` }), 'aria-current': chosen },
      icon(statusOf(state), ''), `${number(byState.get(state).length)} ${state}`);
  };
  return byState.size > 0 && h('p', h('b', backends[noun]), [...byState.keys()].sort().map(chip));
}

export function fleetPage(main, signal) {
  let hosts;
  let domain = '';
  const rows = new Rows({
    label: 'Hosts', signal,
    open: ({ host }) => location.assign(link({ host })),
    draw: ({ seen }) => {
      const message = nouns.map((noun) => seen[noun]?.message).filter(Boolean).join('; ');
      return h('div.row', h('span.name', { title: seen.name }, shorten(seen.name, domain)), h('span.quiet', seen.address),
        h('span.quiet', shorten(seen.parent, domain)),
        nouns.map((noun) => stateCell(seen[noun])), h('span.quiet', { title: message }, message));
    },
  });
  const [count, states] = [h('span.quiet'), h('div.census')];
  rows.element.classList.add('fleet');
  main.append(h('section', h('header', h('h1', 'Fleet'), count, filterBox('Filter hosts', rows)), states, rows.element));
  document.title = 'Fleet · muster';

  function draw() {
    const state = route().get('state');
    const matches = rowFilter(rows.drawRow, ({ seen }) => [seen.name, seen.parent]);
    const shown = (hosts ?? [])
      .filter((host) => !state || nouns.some((noun) => `${noun} ${host[noun]?.state}` === state))
      .filter((host) => matches({ seen: host }));
    patch(count, hosts && plural(hosts.length, 'host'));
    patch(states, nouns.map((noun) => stateCounts(hosts ?? [], noun)));
    rows.show(
      [hostColumn(domain), ['Address', 'Hypervisor', ...Object.values(backends), 'Note'].map((name) => column(name))],
      shown.map((seen) => ({ key: seen.name, host: seen.name, seen })),
      !hosts ? 'Loading…' : hosts.length ? 'No host matches.' : 'No backend has reported a host yet.');
  }

  poll('fleet', () => ({}), signal, (answer, took) => {
    hosts = answer;
    domain = commonDomain(hosts.map((host) => host.name));
    showConnection();
    draw();
    return Math.max(2000, 5 * took);
  }, (error) => showConnection(error.message));
  return {
    draw,
    describe: (name) => hosts?.find((host) => host.name === name),
    nextFailure: () => rows.seek(({ seen }) => hasFailure(seen)),
  };
}
