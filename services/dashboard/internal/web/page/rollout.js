// Shows how targets move through each block: who is inside and at which stage, and who holds each slot.
// All of it comes from one report, so the parts agree with each other.

import { isBlock, stageStatus } from './cells.js';
import { bar, h, icon } from './dom.js';
import { names, nextEntry } from './parts.js';
import { link, route } from './route.js';
import { duration, number, plural } from './text.js';

const firstWindows = 12;
const maxPips = 10;
const maxNarrow = 4; // a larger window over all targets gets a row of its own

/** Draws one stage with the targets that are in it. */
function step(run, stage, inside) {
  const first = inside.filter((target) => (target.stage ?? stage.name) === stage.name).map((target) => target.name);
  const count = Math.max(stage.running, first.length);
  return h(count > 0 ? 'li.busy' : 'li',
    h('p.label', h('b', stage.name), count > 0 && h('span.running', icon('running', 'inside'), number(count))),
    h('p', first.length > 0 ? names(run, { count, first }) : count > 0 && plural(count, 'target')));
}

function steps(run, stage) {
  const { inside = [] } = stage.rollout;
  const inner = isBlock(stage) ? run.report.stages.filter((s) => s.block === stage.name) : [stage];
  return h('div.steps', [...Map.groupBy(inner, (s) => s.part ?? 'stages')].map(([part, stages]) =>
    h(`div.part.in-${part}`, { style: `flex-grow:${stages.length}` },
      h('h3', part === 'stages' ? 'Inside' : part), h('ol', stages.map((s) => step(run, s, inside))))));
}

const used = (window) => window.inside.count + window.down.count;

function slots(run, window) {
  const { key, scope, max, inside, down } = window;
  const pip = (_, i) => h(i < down.count ? 'i.down' : i < used(window) ? 'i.running' : 'i');
  const holders = (status, words, targets) => targets.count > 0
    && h('p', h(`span.${status}`, icon(status, ''), words), ' ', names(run, targets, targets.count));
  return h(`li${down.count >= max ? '.blocked' : ''}${!scope && max > maxNarrow ? '.wide' : ''}`,
    h('p.label', h('b', { title: scope }, scope || 'All targets'), key !== 'max_unavailable' && h('span.quiet', key),
      max <= maxPips && h('span.slots', { 'aria-hidden': true }, Array.from({ length: max }, pip)),
      h('span.quiet', `${number(used(window))} of ${number(max)}`)),
    holders('down', 'down', down), holders('running', 'inside', inside), used(window) === 0 && h('p.quiet', 'free'));
}

/** Lists the windows. If there are many, the window over all targets and the windows in use come first. */
function windows(run, { windows: all = [], more_windows: unreported = 0 }) {
  if (!all.length) return false;
  const inFull = route().has('slots');
  const rank = (window) => (!window.scope ? 0 : window.down.count ? 1 : window.inside.count ? 2 : 3);
  const ordered = all.length > firstWindows ? all.toSorted((a, b) => rank(a) - rank(b)) : all;
  const shown = inFull ? ordered : ordered.slice(0, firstWindows);
  return h('div.windows',
    h('h3', 'Slots', all.length > firstWindows && [
      h('span', `${number(shown.length)} of ${plural(all.length + unreported, 'window')}`),
      h('a', { href: link({ slots: inFull ? '' : 'all' }) }, inFull ? 'Show fewer' : 'Show more')]),
    h('ul', shown.map((window) => slots(run, window))));
}

function summary({ rollout, total, succeeded, unchecked, failed, skipped }) {
  const counts = { waiting: rollout.waiting, inside: rollout.inside_count, succeeded, unchecked, failed, skipped };
  const listed = Object.entries(counts).filter(([, n]) => n > 0).map(([word, n]) => `${number(n)} ${word}`);
  return total > 0 ? listed.join(' · ') : 'no targets';
}

function outlook(run, rollout) {
  if (rollout.next) return nextEntry(run, rollout);
  if (rollout.finished) {
    const took = duration(Date.parse(rollout.finished) - Date.parse(rollout.started));
    return `Took ${took}, with at most ${number(rollout.most_inside)} inside at once.`;
  }
  return !run.report.finished && 'No more targets will enter.';
}

function rolloutSection(run, stage) {
  const { rollout } = stage;
  const counts = { ...stage, succeeded: stage.succeeded - (stage.unchecked ?? 0), pending: rollout.waiting };
  const unfinished = rollout.inside_count + rollout.waiting > 0;
  const underWay = unfinished && stage.status !== 'pending';
  const slotsHeld = !run.retried && rollout.windows?.some((window) => window.down.count > 0);
  return h('section.rollout',
    h('header', h('h2', icon(stageStatus(stage)), `Rollout of ${stage.name}`),
      unfinished && rollout.batches > 1 && h('span.tag', `batch ${number(rollout.batch)} of ${number(rollout.batches)}`),
      bar(counts), h('span.quiet', summary(counts)),
      h('p.outlook', outlook(run, rollout))),
    underWay && steps(run, stage),
    (underWay || slotsHeld) && windows(run, rollout));
}

export const rollouts = (run) => run.report.stages.filter((s) => s.rollout).map((s) => rolloutSection(run, s));
