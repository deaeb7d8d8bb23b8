// The side panel with one host's history: what muster did to the host, and what the backends reported about the host.

import { backends } from './backends.js';
import { notNeeded, outcome, outOfService } from './cells.js';
import { h, icon, patch } from './dom.js';
import { hostLink, labelTags } from './parts.js';
import { poll } from './poll.js';
import { link, runLink } from './route.js';
import { dateAndTime, duration, timeOfDay } from './text.js';

const panel = document.getElementById('host');
let shown = {};

/** Returns the status of a result, and the words for it. A check has done nothing, so its words say what would happen. */
function ending(result, check) {
  const status = outcome(check, result);
  if (!check) return [status, result.changed ? `${status}, changed` : status];
  const words = { succeeded: 'would change nothing', would_change: 'would change', failed: 'would fail' }[status];
  return [status, words ?? (result.changed ? `${status}, would change` : status)];
}

/** Shows that the host entered or left a block. The entries in between have the details. */
function blockEntry({ kind, stage, result, check }) {
  if (kind === 'entered') return [icon('entered', ''), h('div', h('p', 'Entered ', h('b', stage)))];
  const [status, words] = check ? ending(result, check) : [result.status, result.status];
  return [icon('left', ''), h('div', h('p', 'Left ', h('b', stage), ': ', h(`span.${status}`, words)),
    result.message && h('p.message.quiet', result.message))];
}

function recordEntry({ kind, stage, part, took, try: attempt, result = {}, message, check }) {
  const [status, words] = {
    try: ['running', check ? 'began its check' : attempt > 1 ? `began try ${attempt}` : 'began'],
    note: ['pending', ''],
    signal: ['pending', 'was signalled'],
    again: ['degraded', `try ${attempt} failed`],
    recalled: ['stopping', 'was asked to begin nothing more'],
    ended: ending(result, check),
  }[kind] ?? ['pending', kind];
  const changes = Object.entries(result.changes ?? {})
    .map(([key, value]) => `${key}: ${typeof value === 'string' ? value : JSON.stringify(value, null, 2)}`).join('\n');
  return [icon(status, ''), h(kind === 'note' || status === 'skipped' ? 'div.quiet' : 'div',
    h('p', h('b', stage), part && part !== 'stages' && h('span.tag', part), ` ${words}`,
      took !== undefined && h('span.quiet', ` (${duration(took)})`),
      result.reason && result.reason !== status && h('code.reason', result.reason)),
    (message || result.message) && h('p.message', message || result.message),
    changes && h('pre', changes))];
}

function factEntry({ noun, state, previous, message }) {
  return [icon('ignored', ''), h('div.quiet',
    h('p', `${backends[noun]}: ${previous ? `${previous} → ` : ''}${state}`), message && h('p.message', message))];
}

/**
 * Marks the records that enter or leave a block, and gives each inner stage's record its part. Drops the records that
 * say nothing: a rollback that was not needed, and the inner stages of a block that the host never entered.
 * The fleet's page does not know a run's stages, so its records get no part.
 */
function markBlocks(records, stages = []) {
  const byName = new Map(stages.map((stage) => [stage.name, stage]));
  const inside = new Map(); // by run and block: whether the host is inside, as of the record at hand
  return records.flatMap((record) => {
    const { block, part } = byName.get(record.stage) ?? {};
    const key = `${record.run} ${block ?? record.stage}`;
    if (notNeeded(record.result ?? {}) || (block && inside.get(key) === false)) return [];
    if (block) return { ...record, part };
    const crossesBlock = record.kind === 'entered' || (record.kind === 'ended' && inside.get(key));
    inside.set(key, record.kind === 'entered');
    return { ...record, crossesBlock };
  });
}

/** Merges a successful try of an inner stage, and its notes, into one entry, so that a block takes few lines. */
function mergeSuccesses(records) {
  const merged = [];
  for (const record of records) {
    const succeeded = record.part && record.kind === 'ended' && record.result?.status === 'succeeded';
    const start = succeeded ? merged.findLastIndex(({ kind }) => kind !== 'note' && kind !== 'signal') : -1;
    const began = merged[start];
    const sameWork = ({ stage, run }) => stage === record.stage && run === record.run;
    if (began?.kind === 'try' && merged.slice(start).every(sameWork)) {
      merged.splice(start, Infinity, { ...record, took: Date.parse(record.time) - Date.parse(began.time) });
    } else merged.push(record);
  }
  return merged;
}

/**
 * Merges consecutive stages that were skipped for the same reason into one entry, so that the failure that caused the
 * skips stays easy to find.
 */
function mergeSkipped(records) {
  const skipped = (record) => record?.result?.status === 'skipped' && `${record.run} ${record.result.message}`;
  const merged = [];
  for (const record of records) {
    if (skipped(record) && skipped(record) === skipped(merged.at(-1))) merged.at(-1).stage += `, ${record.stage}`;
    else merged.push({ ...record });
  }
  return merged;
}

/** Lists records and facts, newest first, with a heading for each run or day. */
function entries({ records, facts, cut, checks = [] }, host, stages) {
  const spansRuns = records.some((record) => record.run !== shown.run);
  const all = [...facts, ...mergeSkipped(mergeSuccesses(markBlocks(records, stages)))]
    .map((entry) => ({ ...entry, at: Date.parse(entry.time), check: checks.includes(entry.run) }))
    .sort((a, b) => a.at - b.at).reverse();
  let day;
  let run;
  return h('ol', all.map((entry) => {
    const entryDay = new Date(entry.at).toDateString();
    const newDay = entryDay !== day;
    const newRun = spansRuns && entry.run && entry.run !== run;
    day = entryDay;
    if (newRun) run = entry.run;
    return [
      (newDay || newRun) && h('li.heading', day, newRun && [entry.check ? ' · check ' : ' · run ',
        h('a', { href: runLink(run, host) }, run)]),
      h(entry.part ? 'li.inner' : 'li', h('time', { title: dateAndTime(entry.at) }, timeOfDay(entry.at)),
        entry.noun ? factEntry(entry) : entry.crossesBlock ? blockEntry(entry) : recordEntry(entry)),
    ];
  }), (cut || !all.length) && h('li.heading', cut ? 'Older entries are left out.' : 'Nothing has happened to it yet.'));
}

/**
 * Opens the panel for a host, or closes the panel if host is empty. describe(host) returns the host's parent, address,
 * labels and cells, and the run's stages, if the current page knows them.
 */
export function showHost(run, host, describe) {
  if (shown.host === host && shown.run === run) return;
  shown.ended?.abort();
  if (!host && panel.contains(document.activeElement)) shown.opener?.focus({ preventScroll: true });
  const focused = document.activeElement;
  shown = { run, host, ended: new AbortController(), opener: panel.contains(focused) ? shown.opener : focused };
  panel.hidden = !host;
  if (!host) return;

  let history;
  const draw = (problem) => {
    const { parent, address, labels, cells = [], stages } = describe?.(host) ?? {};
    const reportedAddress = history?.records.findLast((record) => record.result?.address)?.result.address;
    patch(panel,
      h('header', h('h2', host), h('a', { href: link({ host: '' }), 'aria-label': 'Close' }, h('kbd', 'Esc'))),
      h('p.about', outOfService({ cells }) && h('b.down', icon('down', ''), ' out of service'),
        parent && h('span', 'on ', hostLink(parent)),
        (address ?? reportedAddress) && h('span', address ?? reportedAddress),
        labelTags(labels)),
      problem && h('p.about.degraded', `Cannot read its history: ${problem}.`),
      !problem && history?.partial
        && h('p.about.degraded', 'No coordinator answers, so entries may be missing, and a check looks like a real run.'),
      history && entries(history, host, stages));
  };
  draw();
  // If the table has the focus, leave the focus there, so that the arrow keys move on to the next host.
  if (!focused.matches('.rows')) panel.focus({ preventScroll: true });
  poll('history', () => ({ run: run ?? '', host }), shown.ended.signal, (answer, took) => {
    history = answer;
    draw();
    return Math.max(1500, 5 * took);
  }, (error) => draw(error.message));
}
