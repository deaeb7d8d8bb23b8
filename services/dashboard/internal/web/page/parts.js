// Small elements that several sections share.

import { h } from './dom.js';
import { link, runLink } from './route.js';
import { dateAndTime, duration, number } from './text.js';

export const firstNames = 6;

export const hostLink = (host, text = host) => h('a', { href: link({ host }), title: host }, text);

export const linkToRun = (run, text = run) => h('a', { href: runLink(run) }, text);

/** Links to the first few targets of an api.Names, and counts the rest. */
export function names(run, { count, first = [] }, limit = firstNames) {
  const shown = first.slice(0, limit).map((name, i) => [i > 0 && ', ', hostLink(name, run.short(name))]);
  return [shown, count > shown.length && ` and ${number(count - shown.length)} more`];
}

/** Shows a command line, which a click copies. Each word is an element, so that no line breaks inside --limit. */
export const command = (line) => h('p.command',
  h('code', line.split(' ').map((word, i) => [i > 0 && ' ', h('span', word)])),
  h('button', { type: 'button', 'aria-label': `Copy ${line}` }, 'Copy'));

/** Returns the tags that distinguish a rehearsal or a --check run from a real run. */
export const marks = (report) => [report.simulated && h('span.tag', 'simulated'), report.check && h('span.tag', 'check')];

export const labelTags = (labels = {}) => Object.entries(labels).map((pair) => h('span.tag', pair.join('=')));

/** Says when a rollout's next target can enter. */
export function nextEntry(run, { next, next_at: at }) {
  const wait = Date.parse(at) - run.now;
  return ['The next target can enter ', h('b', next),
    at && `: ${dateAndTime(at)}`, wait > 0 && `, in ${duration(wait)}`, '.'];
}
