// The page that lists the runs.

import { badge, fill, h, icon } from './dom.js';
import { filterBox, rowFilter } from './filter.js';
import { labelTags, marks } from './parts.js';
import { approvals } from './people.js';
import { poll, showConnection } from './poll.js';
import { runLink } from './route.js';
import { column, Rows } from './rows.js';
import { dateAndTime, duration, number, plural, shownStatus } from './text.js';

// A run that was retried no longer says how the site stands.
const downCount = (report) => (report.retried_by ? 0 : report.out_of_service?.count ?? 0);

const note = ({ retried_by: next, retry_of: previous, message, unchecked, started_by: by, reason }) => [
  next && `retried by ${next}`, message ?? (previous && `retry of ${previous}`),
  unchecked && `${plural(unchecked, 'step')} unchecked`, [by && `started by ${by}`, reason].filter(Boolean).join(': '),
].filter(Boolean).join('; ');

export function runsPage(main, signal) {
  let list;
  const rows = new Rows({
    label: 'Runs', signal,
    open: ({ key }) => location.assign(runLink(key)),
    draw: ({ report }) => h('div.row',
      h(report.check ? 'span.checked' : 'span', badge(shownStatus(report))),
      h('span.name', h('a', { href: runLink(report.run), tabindex: -1 }, report.run)),
      h('span.plan', h('span', { title: report.name }, report.name), marks(report)),
      h('span.quiet', Date.parse(report.started) > 0 && dateAndTime(report.started)),
      h('span.figure', Date.parse(report.started) > 0 && !report.interrupted
        && duration((Date.parse(report.finished) || list.now) - Date.parse(report.started))),
      h('span.figure', number(report.total)),
      h(`span.figure.${report.lost ? 'failed' : 'quiet'}`, number(report.lost)),
      h('span.quiet', { title: note(report) },
        downCount(report) > 0 && h('b.down', icon('down', ''), `${number(downCount(report))} out of service `),
        note(report), labelTags(report.labels))),
  });
  rows.element.classList.add('runs');
  const waiting = h('section.approvals', { hidden: true });
  main.append(waiting, h('section', h('header', h('h1', 'Runs'), filterBox('Filter runs', rows)), rows.element));
  document.title = 'Runs · muster';

  function draw() {
    const matches = rowFilter(rows.drawRow, ({ report }) => [report.status]);
    const figure = (name) => column(name, { class: 'figure' });
    const head = [
      ['Status', 'Run', 'Plan', 'Started'].map((name) => column(name)),
      ['Took', 'Targets', 'Lost'].map(figure),
      column('Note'),
    ];
    const shown = (list?.runs ?? []).map((r) => ({ key: r.run, report: r })).filter(matches);
    fill(waiting, list?.runs && approvals(list.runs, list.now, true));
    const noRuns = ['No runs yet. Start one with ', h('code', 'muster run PLAN')];
    rows.show(head, shown,
      !list ? 'Loading…' : list.runs.length ? 'No run matches.' : noRuns);
  }

  poll('runs', () => ({}), signal, (answer, took) => {
    list = answer;
    showConnection();
    draw();
    return Math.max(1000, 5 * took);
  }, (error) => showConnection(error.message));
  const hasFailure = ({ report }) => report.lost + downCount(report) > 0 || ['failed', 'set_aside'].includes(report.status);
  return { draw, nextFailure: () => rows.seek(hasFailure) };
}
