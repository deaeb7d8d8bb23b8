// The hosts of a run, a row each: by stage or along the time, in groups that fold.

import { bar, h, icon, patch } from './dom.js';
import { choose, link, route } from './route.js';
import { column, filterBox, hostColumn, Rows } from './rows.js';
import { axis } from './stages.js';
import { duration, matcher, number, plural } from './text.js';

// In a run of more hosts than this, groups begin folded, and those with a failure come first.
const manyHosts = 200;

const none = [];
const has = (status) => (target) => target.cells.some((cell) => cell.status === status);
const failed = has('failed');
const follows = (cell) => cell.reason === 'parent_failed'; // a symptom, drawn more quietly than its cause
const cellTag = (cell) => `span.cell.${cell.status}${follows(cell) ? '.follows' : ''}`;
const failedItself = (target) => target.cells.some((cell) => cell.status === 'failed' && !follows(cell));
const filters = { '': ['All', () => true], failed: ['Failed', failed], running: ['At work', has('running')] };

/** Returns the ways to group some targets, by their key in the address. The first is the default. */
function groupings(targets) {
  const ways = new Map();
  const parents = new Set(targets.map((target) => target.parent).filter(Boolean));
  if (parents.size) {
    const of = (target) => (parents.has(target.name) ? target.name : target.parent);
    ways.set('parent', { name: 'hypervisor', of, title: (value) => value ?? 'On no hypervisor' });
  }
  for (const label of [...new Set(targets.flatMap((target) => Object.keys(target.labels ?? {})))].sort()) {
    const of = (target) => (Object.hasOwn(target.labels ?? {}, label) ? target.labels[label] : undefined);
    ways.set(`label.${label}`, { name: label, of, title: (value) => (value === undefined ? `No ${label}` : `${label} ${value}`) });
  }
  return ways.set('none', { name: 'nothing' });
}

const collator = new Intl.Collator('en', { numeric: true });

function group(targets, way) {
  return [...Map.groupBy(targets, way.of)]
    .sort(([a], [b]) => (a === undefined) - (b === undefined) || collator.compare(a, b))
    .map(([value, members]) => ({ key: `group ${way.title(value)}`, title: way.title(value), members }));
}

/** Returns the one line that says how a host stands. */
function note(run, target) {
  const cell = ['failed', 'running', 'pending', 'skipped', 'ignored']
    .map((status) => target.cells.find((c) => c?.status === status && (c.message || c.reason))).find(Boolean);
  const text = cell && `${run.report.stages[cell.stage].name}: ${cell.message || cell.reason.replaceAll('_', ' ')}`;
  return h(`span.note.${cell?.status === 'failed' && !follows(cell) ? 'failed' : 'quiet'}`, { title: text }, run.short(text));
}

function describe(run, cell) {
  return [`${run.report.stages[cell.stage].name}: ${cell.status}`, cell.reason, cell.started && duration(run.took(cell)),
    cell.attempts > 1 && `${cell.attempts} tries`].filter(Boolean).join(', ');
}

function stageCell(run, cell) {
  if (!cell) return h('span');
  return h(cellTag(cell), { title: describe(run, cell) }, icon(cell.status),
    cell.started && h('span.took', duration(run.took(cell)).split(' ')[0]), cell.attempts > 1 && h('b', `×${cell.attempts}`));
}

function track(run, target) {
  return h('span.track', target.cells.filter((cell) => cell.started || cell.status === 'failed').map((cell) => {
    const [from, to] = [run.place(cell.started ?? cell.finished), run.place(cell.finished ?? run.now)];
    return h(cellTag(cell), { title: describe(run, cell), style: `left:${100 * from}%;width:${100 * (to - from)}%` },
      cell.status !== 'succeeded' && icon(cell.status), h('span', run.report.stages[cell.stage].name));
  }));
}

function groupRow(run, { title, members, folded, lost }, byTime) {
  const tally = (_, index) => {
    const counts = {};
    for (const { cells } of members) if (cells[index]) counts[cells[index].status] = (counts[cells[index].status] ?? 0) + 1;
    return h('span.tally', folded && Object.keys(counts).length > 0 && bar(counts));
  };
  return h('div.row.group', { 'aria-expanded': String(!folded) },
    h('span.name', { title }, icon('fold', ''), run.short(title)),
    byTime ? h('span') : run.report.stages.map(tally),
    h('span.note.quiet', plural(members.length, 'host'), lost > 0 && h('span.failed', ` · ${number(lost)} failed`)));
}

export function hostGrid(run, signal) {
  const toggled = new Set(); // the groups that are not folded as they began
  let known = {}; // what was worked out from the run's targets, which change only when they are loaded anew
  let byTime;

  const rows = new Rows({
    label: 'Hosts by stage', signal,
    open(row) {
      if (row.host) return location.assign(link({ host: row.host }));
      if (!toggled.delete(row.key)) toggled.add(row.key);
      draw();
    },
    draw: (row) => (row.members ? groupRow(run, row, byTime) : h('div.row',
      h('span.name', { title: row.host }, run.short(row.host)),
      byTime ? track(run, row.target) : run.report.stages.map((_, index) => stageCell(run, row.target.cells[index])),
      note(run, row.target))),
  });
  const [shows, views, picker] = [h('span.choice'), h('span.choice'), h('select')];
  picker.addEventListener('change', () => choose({ group: picker.value }));
  const keys = [['/', 'filter'], ['↑ ↓', 'move'], ['Enter', 'open'], ['f', 'next failure'], ['Esc', 'close']];
  const element = h('section.hosts',
    h('header', h('h2', 'Hosts'), shows, filterBox('Filter by name, label or message', rows), h('label', 'Group by', picker), views),
    rows.element, h('footer', keys.map(([key, does]) => h('span', h('kbd', key), does))));

  function list(way, filter, show) {
    const matches = matcher(filter);
    const text = (t) => [t.name, t.parent, ...Object.entries(t.labels ?? {}).map((pair) => pair.join('=')),
      ...t.cells.flatMap((cell) => [cell.reason, cell.message])].join(' ');
    const wanted = (target) => filters[show][1](target) && matches(() => text(target));
    const row = (target) => ({ key: target.name, host: target.name, target });
    if (!way.of) return run.targets.filter(wanted).map(row);
    way.groups ??= group(run.targets, way);
    const large = run.targets.length > manyHosts;
    const groups = way.groups.map((g) => ({ ...g, members: g.members.filter(wanted) })).filter((g) => g.members.length);
    for (const g of groups) {
      g.lost = g.members.filter(failed).length;
      g.folded = (large && !filter && !show && !byTime) !== toggled.has(g.key);
    }
    if (large) groups.sort((a, b) => (b.lost > 0) - (a.lost > 0));
    // A folded group still shows the causes among its failures.
    return groups.flatMap((g) => [g, ...(g.folded ? g.members.filter(failedItself) : g.members).map(row)]);
  }

  function draw() {
    const { targets = none, report: { stages } } = run;
    if (known.targets !== targets) {
      const longest = targets.reduce((most, target) => Math.max(most, run.short(target.name).length), 16);
      known = { targets, ways: groupings(targets) };
      rows.element.style.setProperty('--name', `${Math.min(longest, 44) + 5}ch`);
      const width = ({ name }) => `minmax(24px, ${Math.min(Math.max(name.length, 9), 14)}ch)`;
      rows.element.style.setProperty('--stages', stages.map(width).join(' '));
    }
    const chosen = route();
    const key = known.ways.has(chosen.get('group')) ? chosen.get('group') : known.ways.keys().next().value;
    const show = Object.hasOwn(filters, chosen.get('show')) ? chosen.get('show') : '';
    const option = (name, value, current, ...label) => h('a', { href: link({ [name]: value }), 'aria-current': current }, label);
    byTime = chosen.get('view') === 'timeline';
    patch(shows, Object.entries(filters).map(([value, [name, test]]) =>
      option('show', value, value === show, name, h('span.quiet', number(targets.filter(test).length)))));
    patch(views, option('view', '', !byTime, 'Stages'), option('view', 'timeline', byTime, 'Timeline'));
    patch(picker, [...known.ways].map(([value, { name }]) => h('option', { value }, name)));
    if (picker.value !== key) picker.value = key;
    rows.element.className = `rows ${byTime ? 'by-time' : 'by-stage'}`;
    rows.show(
      [hostColumn(run.domain), byTime ? column(axis(run)) : stages.map(({ name }) => column(name, { title: name })), column('Note')],
      run.targets ? list(known.ways.get(key), chosen.get('filter') ?? '', show) : [],
      run.targets ? 'No host matches.' : 'Loading the hosts…');
  }

  return { element, draw, nextFailure: () => rows.seek(({ target }) => target && failed(target)) };
}
