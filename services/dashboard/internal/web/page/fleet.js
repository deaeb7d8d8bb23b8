// The fleet page: the latest state that each backend reported for each host, whether or not a run involves the host.

import { backendProblems, backends, backendWarning } from './backends.js';
import { h, icon, patch } from './dom.js';
import { filterBox, rowFilter } from './filter.js';
import { poll, showConnection } from './poll.js';
import { link, route } from './route.js';
import { column, hostColumn, Rows } from './rows.js';
import { commonDomain, duration, number, plural, shorten } from './text.js';

const nouns = Object.keys(backends);

/** Maps a backend's name for a state to the muster status whose icon represents that state. */
export function statusOf(state) {
  if (/fail|broken|crashed|denied|rejected|unreachable/i.test(state)) return 'failed';
  if (/^(ready|deployed|running|reachable|accepted|registered)$/i.test(state)) return 'succeeded';
  if (/^(absent|gone|unregistered|retired)$/i.test(state)) return 'set_aside';
  if (/^(stopped|stopping)$/i.test(state)) return 'cancelled';
  if (/^paused$/i.test(state)) return 'paused';
  if (/^(missing|rescue mode)$/i.test(state)) return 'degraded';
  return /^(commissioning|testing|deploying|releasing|disk erasing|\w+ rescue mode)$/i.test(state) ? 'running' : 'pending';
}

const hasFailure = (host) => nouns.some((noun) => host[noun] && statusOf(host[noun].state) === 'failed');

/** A state that is only the last known one is labelled, counted and filtered apart from a current one. */
const label = (seen) => seen && (seen.last_known ? `last known: ${seen.state}` : seen.state);
const stateIcon = (seen) => icon(seen.last_known ? 'degraded' : statusOf(seen.state), '');

function stateCell(seen) {
  if (!seen) return h('span.sighting');
  const age = `${duration(seen.age_seconds * 1000)} ago`;
  return h(seen.last_known ? 'span.sighting.last-known' : 'span.sighting', { title: `${label(seen)}, reported ${age}` },
    stateIcon(seen), label(seen), !seen.last_known && h('span.quiet', age));
}

function note(host) {
  if (nouns.every((noun) => !host[noun])) return `No backend reports it; a target of run ${host.run}`;
  const aliases = host.aliases && `also called ${host.aliases.join(', ')}`;
  return [...nouns.map((noun) => host[noun]?.message), aliases].filter(Boolean).join('; ');
}

/** Shows how many hosts are in each of a backend's states. Clicking a count filters the table by that state. */
function stateCounts(hosts, noun) {
  const byState = Map.groupBy(hosts.filter((host) => host[noun]), (host) => label(host[noun]));
  const chip = (state) => {
    const chosen = route().get('state') === `${noun} ${state}`;
    return h('a', { href: link({ state: chosen ? '' : `${noun} ${state}` }), 'aria-current': chosen },
      stateIcon(byState.get(state)[0][noun]), `${number(byState.get(state).length)} ${state}`);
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
      const message = note(seen);
      return h('div.row', h('span.name', { title: seen.name }, shorten(seen.name, domain)), h('span.quiet', seen.address),
        h('span.quiet', shorten(seen.parent, domain)),
        nouns.map((noun) => stateCell(seen[noun])), h('span.quiet', { title: message }, message));
    },
  });
  const [count, problems, states] = [h('span.quiet'), h('div.backends'), h('div.census')];
  rows.element.classList.add('fleet');
  main.append(h('section', h('header', h('h1', 'Fleet'), count, filterBox('Filter hosts', rows)),
    problems, states, rows.element));
  document.title = 'Fleet · muster';

  function draw() {
    const state = route().get('state');
    const matches = rowFilter(rows.drawRow, ({ seen }) => [seen.name, seen.parent]);
    const shown = (hosts ?? [])
      .filter((host) => !state || nouns.some((noun) => `${noun} ${label(host[noun])}` === state))
      .filter((host) => matches({ seen: host }));
    patch(count, hosts && plural(hosts.length, 'host'));
    patch(states, nouns.map((noun) => stateCounts(hosts ?? [], noun)));
    rows.show(
      [hostColumn(domain), ['Address', 'Hypervisor', ...Object.values(backends), 'Note'].map((name) => column(name))],
      shown.map((seen) => ({ key: seen.name, host: seen.name, seen })),
      !hosts ? 'Loading…' : hosts.length ? 'No host matches.' : 'No backend has reported a host yet.');
  }

  poll('fleet', () => ({}), signal, (answer, took) => {
    hosts = answer.hosts;
    domain = commonDomain(hosts.map((host) => host.name));
    showConnection('', backendWarning(answer.backends));
    patch(problems, backendProblems(answer.backends));
    draw();
    return Math.max(2000, 5 * took);
  }, (error) => showConnection(error.message));
  return {
    draw,
    describe: (name) => hosts?.find((host) => host.name === name || host.aliases?.includes(name)),
    nextFailure: () => rows.seek(({ seen }) => hasFailure(seen)),
  };
}
