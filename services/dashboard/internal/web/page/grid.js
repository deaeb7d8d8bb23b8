// The table of a run's hosts, one row for each host. It shows stages or a timeline, with the rows in collapsible
// groups.

import { blockState, enteredBlock, isBlock, notNeeded, outcome, outOfService, stageTitle } from './cells.js';
import { bar, h, icon, patch } from './dom.js';
import { filterBox, rowFilter } from './filter.js';
import { memory } from './place.js';
import { choose, link, route } from './route.js';
import { column, hostColumn, Rows } from './rows.js';
import { axis } from './stages.js';
import { duration, number, plural, spaced } from './text.js';

// If a run has more hosts than this, the groups start collapsed, and the groups with failures are listed first.
const manyHosts = 200;

const none = [];
const has = (status) => (target) => target.cells.some((cell) => cell.status === status);
const failed = has('failed');
// A failure that only follows from the parent's failure is drawn less prominently than its cause.
const parentFailed = (cell) => cell.reason === 'parent_failed';
const shown = (run, cell) => outcome(run.report.check, cell);
const cellTag = (run, cell) =>
  `span.cell.${shown(run, cell)}${run.sinceRetry(cell) ? '.retried' : parentFailed(cell) ? '.follows' : ''}`;
const failedItself = (target) => target.cells.some((cell) => cell.status === 'failed' && !parentFailed(cell));
const filters = {
  '': ['All', () => true], down: ['Out of service', outOfService], failed: ['Failed', failed],
  running: ['At work', has('running')],
};

/** Returns the available groupings, keyed by the URL's `group` value. The first grouping is the default. */
function groupings(targets) {
  const choices = new Map();
  const parents = new Set(targets.map((target) => target.parent).filter(Boolean));
  if (parents.size) {
    const of = (target) => (parents.has(target.name) ? target.name : target.parent);
    choices.set('parent', { name: 'hypervisor', of, title: (value) => value ?? 'On no hypervisor' });
  }
  for (const label of [...new Set(targets.flatMap((target) => Object.keys(target.labels ?? {})))].sort()) {
    const of = (target) => (Object.hasOwn(target.labels ?? {}, label) ? target.labels[label] : undefined);
    const title = (value) => (value === undefined ? `No ${label}` : `${label} ${value}`);
    choices.set(`label.${label}`, { name: label, of, title });
  }
  return choices.set('none', { name: 'nothing' });
}

const collator = new Intl.Collator('en', { numeric: true });

function group(targets, grouping) {
  return [...Map.groupBy(targets, grouping.of)]
    .sort(([a], [b]) => (a === undefined) - (b === undefined) || collator.compare(a, b))
    .map(([value, members]) => ({ key: `group ${grouping.title(value)}`, title: grouping.title(value), members }));
}

/** Returns a host's one-line note: the message or reason from its most important stage. */
function note(run, target) {
  const telling = target.cells.filter((c) => (c.message || c.reason || shown(run, c) === 'would_change') && !notNeeded(c));
  const cell = ['failed', 'running', 'pending', 'skipped', 'would_change', 'unchecked', 'ignored']
    .map((status) => telling.find((c) => shown(run, c) === status)).find(Boolean);
  if (!cell) return h('span.note');
  const later = run.sinceRetry(cell);
  const words = cell.message || spaced(cell.reason ?? shown(run, cell));
  const since = later ? `${spaced(shown(run, later))} in ${run.newest.report.run}. Before: ` : '';
  const text = `${run.report.stages[cell.stage].name}: ${since}${words}`;
  const style = cell.status === 'failed' && !parentFailed(cell) && !later ? 'failed' : 'quiet';
  return h(`span.note.${style}`, { title: text }, text);
}

function describe(run, cell) {
  return [`${stageTitle(run.report.stages[cell.stage])}: ${spaced(shown(run, cell))}`, cell.reason,
    cell.started && duration(run.took(cell)), cell.attempts > 1 && `${cell.attempts} tries`].filter(Boolean).join(', ');
}

function stageCell(run, cell) {
  if (!cell) return h('span');
  const stage = run.report.stages[cell.stage];
  const title = describe(run, cell);
  if (notNeeded(cell) || (stage.part === 'rollback' && cell.status === 'pending')) return h('span.cell.unused', { title });
  // The inner stage's cell shows a failure. The block's cell shows what became of the target.
  if (isBlock(stage) && blockState(cell)) {
    const state = cell.out_of_service ? 'down' : cell.rolled_back ? 'rolled_back' : cell.status;
    const retried = run.sinceRetry(cell) ? '.retried' : '';
    return h(`span.cell.state.${state}${retried}`, { title }, icon(state, ''), blockState(cell));
  }
  return h(cellTag(run, cell), { title }, icon(shown(run, cell)),
    cell.started && h('span.took', duration(run.took(cell)).split(' ')[0]),
    cell.attempts > 1 && h('b', `×${cell.attempts}`));
}

function track(run, target) {
  const drawn = (cell) => (cell.started || cell.status === 'failed') && !enteredBlock(run, cell);
  return h('span.track', target.cells.filter(drawn).map((cell) => {
    const [from, to] = [run.position(cell.started ?? cell.finished), run.position(cell.finished ?? run.now)];
    return h(cellTag(run, cell),
      { title: describe(run, cell), style: `left:${100 * from}%;width:${100 * (to - from)}%` },
      shown(run, cell) !== 'succeeded' && icon(shown(run, cell)), h('span', run.report.stages[cell.stage].name));
  }));
}

function groupRow(run, { title, members, folded, lost, down }, byTime) {
  const tally = (stage, index) => {
    if (!folded || stage.block) return h('span.tally'); // the block's bar counts each target once
    const counts = {};
    for (const { cells } of members) {
      const status = cells[index] && shown(run, cells[index]);
      if (status) counts[status] = (counts[status] ?? 0) + 1;
    }
    return h('span.tally', Object.keys(counts).length > 0 && bar(counts));
  };
  return h('div.row.group', { 'aria-expanded': String(!folded) },
    h('span.name', { title }, icon('fold', ''), run.short(title)),
    byTime ? h('span') : run.report.stages.map(tally),
    h('span.note.quiet', plural(members.length, 'host'), lost > 0 && h('span.failed', ` · ${number(lost)} failed`),
      down > 0 && h('span.down', ` · ${number(down)} out of service`)));
}

/** Returns a stage's column heading. A line runs over a block's columns, with a caption where each part begins. */
function stageColumn(stage, index, stages) {
  if (!isBlock(stage) && !stage.block) return column(stage.name, { title: stage.name });
  const caption = isBlock(stage) ? 'block' : stage.part !== stages[index - 1].part && stage.part;
  return column([h('small', caption), stage.name], { title: stageTitle(stage), class: stage.block ? 'inner' : 'block' });
}

/** Returns the width of a stage's column. The heading wraps, so a long name needs room for only a part of it. */
function stageWidth(stage) {
  const longestWord = Math.max(...stage.name.split(/(?<=-)/).map((word) => word.length));
  const least = Math.max(Math.min(longestWord, 14), Math.ceil(stage.name.length / 3), isBlock(stage) ? 14 : 5) + 1;
  return `minmax(${least}ch, ${Math.max(least, Math.min(stage.name.length, 14), 9)}ch)`;
}

/** Returns what the filter searches besides the text of a host's row. */
const unseen = ({ target, heading }) => [heading, target.name, target.parent,
  ...Object.entries(target.labels ?? {}).map(([key, value]) => `${key}=${value}`),
  ...target.cells.filter((cell) => cell.reason || cell.message).flatMap((cell) => [cell.reason, cell.message])];

export function hostGrid(run, signal) {
  // Whether a group is folded, for the groups that the user has folded or unfolded. Each search has its own choices, so
  // that it begins with every match in sight.
  const folds = (memory().folds ??= { all: new Map(), found: new Map(), search: '' });
  const chosenFolds = () => (folds.search ? folds.found : folds.all);
  let derived = {}; // values derived from run.targets, kept until the targets are reloaded
  let byTime;

  const rows = new Rows({
    label: 'Hosts by stage', signal,
    open(row) {
      if (row.host) return location.assign(link({ host: row.host }));
      chosenFolds().set(row.key, !row.folded);
      draw();
    },
    draw: (row) => (row.members ? groupRow(run, row, byTime) : h('div.row',
      h('span.name', { title: row.host }, outOfService(row.target) && icon('down', 'out of service'), run.short(row.host)),
      byTime ? track(run, row.target) : run.report.stages.map((_, index) => stageCell(run, row.target.cells[index])),
      note(run, row.target))),
  });
  const [shows, views, picker] = [h('span.choice'), h('span.choice'), h('select')];
  picker.addEventListener('change', () => choose({ group: picker.value }));
  const keys = [['/', 'filter'], ['↑ ↓', 'move'], ['Enter', 'open'], ['f', 'next failure'], ['Esc', 'close']];
  const element = h('section.hosts',
    h('header', h('h2', 'Hosts'), shows, filterBox('Filter by any word, or rack=r2', rows),
      h('label', 'Group by', picker), views),
    rows.element, h('footer', keys.map(([key, does]) => h('span', h('kbd', key), does))));

  function list(grouping, filter, show) {
    const search = filter.trim() || show ? `${show} ${filter}` : '';
    if (search !== folds.search) Object.assign(folds, { search, found: new Map() });
    const matches = rowFilter(rows.drawRow, unseen);
    const wanted = (heading) => (target) => filters[show][1](target) && matches({ host: target.name, target, heading });
    const row = (target) => ({ key: target.name, host: target.name, target });
    if (!grouping.of) return run.targets.filter(wanted('')).map(row);
    grouping.groups ??= group(run.targets, grouping);
    const large = run.targets.length > manyHosts;
    const groups = grouping.groups.map((g) => ({ ...g, members: g.members.filter(wanted(g.title)) }))
      .filter((g) => g.members.length);
    for (const g of groups) {
      g.lost = g.members.filter(failed).length;
      g.down = g.members.filter(outOfService).length;
      g.folded = chosenFolds().get(g.key) ?? (large && !search && !byTime);
    }
    if (large) groups.sort((a, b) => (b.down > 0) - (a.down > 0) || (b.lost > 0) - (a.lost > 0));
    // A collapsed group still shows the hosts that are out of service or failed themselves, but not those that failed
    // because of their parent.
    const staysInSight = (target) => outOfService(target) || failedItself(target);
    return groups.flatMap((g) => [g, ...(g.folded ? g.members.filter(staysInSight) : g.members).map(row)]);
  }

  function draw() {
    const { targets = none, report: { stages } } = run;
    if (derived.targets !== targets) {
      const longest = targets.reduce((max, target) => Math.max(max, run.short(target.name).length), 0);
      derived = { targets, choices: groupings(targets) };
      rows.element.style.setProperty('--longest-name', `${longest + 5}ch`);
      rows.element.style.setProperty('--stages', stages.map(stageWidth).join(' '));
    }
    const chosen = route();
    const key = derived.choices.has(chosen.get('group')) ? chosen.get('group') : derived.choices.keys().next().value;
    const show = Object.hasOwn(filters, chosen.get('show')) ? chosen.get('show') : '';
    const option = (name, value, current, ...label) =>
      h('a', { href: link({ [name]: value }), 'aria-current': current }, label);
    byTime = chosen.get('view') === 'timeline';
    const offered = ([value]) => value !== 'down' || stages.some((stage) => stage.rollout);
    patch(shows, Object.entries(filters).filter(offered).map(([value, [name, test]]) =>
      option('show', value, value === show, name, h('span.quiet', number(targets.filter(test).length)))));
    patch(views, option('view', '', !byTime, 'Stages'), option('view', 'timeline', byTime, 'Timeline'));
    patch(picker, [...derived.choices].map(([value, { name }]) => h('option', { value }, name)));
    if (picker.value !== key) picker.value = key;
    rows.element.className = `rows ${byTime ? 'by-time' : 'by-stage'}`;
    const stageColumns = byTime ? column(axis(run)) : stages.map(stageColumn);
    rows.show(
      [hostColumn(run.domain), stageColumns, column('Note')],
      run.targets ? list(derived.choices.get(key), chosen.get('filter') ?? '', show) : [],
      run.targets ? 'No host matches.' : 'Loading the hosts…');
  }

  const nextFailure = () => rows.seek(({ target }) => target && (failed(target) || outOfService(target)));
  return { element, draw, nextFailure };
}
