// The table of stages: each stage's progress, remaining failure budget and timing.

import { enteredBlock, isBlock, notNeeded, outcome, stageStatus } from './cells.js';
import { bar, h, icon } from './dom.js';
import { link } from './route.js';
import { duration, median, number } from './text.js';

const slices = 200; // how many time slices a timeline has
const maxPips = 10;

/**
 * Shows how many more targets may fail, as text and as a graphic. A small budget gets one pip for each allowed failure,
 * and a large budget gets a gauge.
 */
export function budget({ scope, counts, total, failed, allowed }) {
  if (allowed >= total) return h('span.budget.quiet', scope && `${scope}: `, 'no limit');
  const left = allowed - failed;
  let words = `${number(left)} of ${number(allowed)} left`;
  if (left < 0) words = `${number(-left)} over`;
  else if (allowed === 0) words = 'none may fail';
  const qualifier = [scope, counts === 'parents' && 'by parent'].filter(Boolean).join(', ');
  const gauge = allowed > maxPips
    ? h('span.gauge', h('i', { style: `width:${(100 * Math.max(left, 0)) / allowed}%` }))
    : allowed > 0 && h('span.pips', Array.from({ length: allowed }, (_, i) => h(i < left ? 'i' : 'i.spent')));
  return h(`span.budget${left < 0 ? '.failed' : left === 0 && failed > 0 ? '.degraded' : ''}`,
    { title: `${number(failed)} of ${number(total)} ${counts} failed, and ${number(allowed)} may` },
    gauge, words, qualifier && h('span.quiet', qualifier));
}

function budgets(stage) {
  if (stage.ignore_errors) return h('span.budget.quiet', 'errors ignored');
  if (stage.block) return false; // the limits are the block's
  // A stage without a limit still fails if none of its targets can succeed. Hide that implicit budget until it is
  // exceeded.
  const binding = (stage.budgets ?? [])
    .filter((b) => b.scope || b.failed > b.allowed || b.allowed < b.total - stage.skipped - 1);
  if (!binding.length) return stage.total > 0 && h('span.budget.quiet', 'one must succeed');
  return binding.map((b) => [budget(b),
    b.more_spent && h('span.budget.quiet', `and ${number(b.more_spent)} more with none left`)]);
}

/** Draws the time axis for the run so far, with ticks at round durations. */
export function axis(run) {
  const span = run.now - run.started;
  const steps = [1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200].map((s) => s * 1000);
  const step = steps.find((ms) => span / ms <= 6) ?? Math.ceil(span / 6 / 86400e3) * 86400e3;
  const ticks = Array.from({ length: Math.ceil((0.93 * span) / step) }, (_, i) => i * step);
  return h('span.axis', ticks.map((at) => h('span', { style: `left:${(100 * at) / span}%` }, at ? duration(at) : '0')));
}

/**
 * Computes a stage's statistics in one pass: the count of each status, the number of running targets in each time
 * slice, the slices with failures, and the median and longest durations.
 */
function measure(run, index) {
  const slice = (time) => Math.min(slices - 1, Math.floor(run.position(time) * slices));
  const [arrivals, failures, times] = [new Int32Array(slices + 1), new Set(), []];
  const counts = { succeeded: 0, would_change: 0, unchecked: 0, failed: 0, running: 0, skipped: 0, ignored: 0, pending: 0 };
  let slowest;
  for (const target of run.targets ?? []) {
    const cell = target.cells[index];
    if (!cell || notNeeded(cell)) continue;
    counts[outcome(run.report.check, cell)]++;
    if (cell.status === 'failed' && !enteredBlock(run, cell)) failures.add(slice(cell.finished));
    if (!cell.started) continue;
    const took = run.took(cell);
    times.push(took);
    if (!slowest || took > slowest.took) slowest = { took, name: target.name };
    if (cell.finished < run.started) continue;
    arrivals[slice(cell.started)]++;
    arrivals[slice(cell.finished ?? run.now) + 1]--;
  }
  // A target that leaves shares a slice with the target that takes its slot. Do not draw them as more than were inside.
  const { name, block = name } = run.report.stages[index];
  const most = run.report.stages.find((stage) => stage.name === block).rollout?.most_inside || Infinity;
  let running = 0;
  const busy = arrivals.map((n) => (running += n)).map((n) => Math.min(n, most));
  return { counts, busy, failures, slowest, median: median(times) };
}

function timeline({ busy, failures }) {
  const peak = Math.max(1, ...busy);
  const outline = Array.from(busy, (n, x) => `H${x}V${n ? (18 - (16 * n) / peak).toFixed(1) : 20}`).join('');
  return h('svg.timeline', { viewBox: `0 0 ${slices} 20`, preserveAspectRatio: 'none', role: 'img',
    'aria-label': `at most ${number(Math.max(...busy))} at work at once` },
  h('path.busy', { d: `M0 20${outline}z` }),
  h('path.failures', { d: [...failures].map((x) => `M${x + 0.5} 0V20`).join('') }));
}

function stageRow(run, stage, index) {
  const time = measure(run, index);
  // The grid is more up to date than the report, so use the report's counts only until the grid has loaded.
  const pending = stage.total - stage.succeeded - stage.failed - stage.skipped - stage.running;
  const counts = run.targets ? time.counts : { ...stage, pending, succeeded: stage.succeeded - (stage.unchecked ?? 0) };
  const passed = counts.succeeded + (counts.would_change ?? 0);
  const isRollback = stage.part === 'rollback';
  // Only the targets that fail need a rollback, so its row leaves out the targets that are still pending.
  const total = isRollback ? passed + counts.failed + counts.running : stage.total;
  const unused = isRollback && total === 0;
  // An inner stage's status is "running" for most of a rollout, even while no target is in the stage.
  let status = stageStatus(stage);
  if (stage.block && status === 'running' && counts.running === 0) status = counts.failed > 0 ? 'degraded' : 'pending';
  if (status === 'succeeded' && counts.would_change > 0) status = 'would_change';
  const count = (status) => counts[status] > 0 && h(`span.count.${status}`, icon(status), number(counts[status]));
  return h(stage.block ? 'tr.inner' : 'tr',
    h('th', { scope: 'row', title: stage.after && `after ${stage.after.join(', ')}` },
      unused ? icon('ignored', '') : icon(status), stage.name,
      stage.block && stage.part !== 'stages' && h('span.tag', stage.part),
      h('span.quiet', isBlock(stage) ? 'block' : stage.action)),
    h('td.progress', !isRollback && bar(counts)),
    h('td.figure', unused ? h('span.quiet', run.report.check ? 'unchecked' : 'not needed')
      : [number(passed), h('span.quiet', ` / ${number(total)}`)]),
    // The block's row counts each target once. An inner row only says where the targets are, or where they failed.
    h('td', stage.block
      ? [['running', 'would_change', 'unchecked'].map(count),
        counts.failed > 0 && h('span.quiet', `${number(counts.failed)} failed here`)]
      : ['failed', 'running', 'would_change', 'unchecked', 'skipped', 'ignored'].map(count)),
    h('td', budgets(stage)),
    h('td.time', timeline(time)),
    h('td.figure.quiet', time.slowest && duration(time.median)),
    h('td.figure', time.slowest
      && h('a', { href: link({ host: time.slowest.name }), title: time.slowest.name }, duration(time.slowest.took))));
}

export function stageTable(run) {
  const heading = (tag, ...content) => h(tag, { scope: 'col' }, content);
  return h('table',
    h('thead', h('tr',
      heading('th', h('h2', 'Stages')), h('td'), heading('th.figure', 'Succeeded'), h('td'),
      heading('th', 'Failure budget'),
      h('th.time', { scope: 'col', 'aria-label': 'Timeline' }, axis(run)),
      heading('th.figure', 'Median'), heading('th.figure', 'Slowest'))),
    h('tbody', run.report.stages.map((stage, index) => stageRow(run, stage, index))));
}
