// The page for one run: the targets that are out of service, its rollouts, why it stands as it does, its stages and hosts.

import { badge, h, patch } from './dom.js';
import { hostGrid } from './grid.js';
import { outage, outageList } from './outage.js';
import { poll, showConnection } from './poll.js';
import { rollouts } from './rollout.js';
import { route, runLink } from './route.js';
import { marks } from './runs.js';
import { budget, stageTable } from './stages.js';
import { commonDomain, dateAndTime, duration, number, plural, shorten, shownStatus } from './text.js';
import { explain } from './why.js';

/** The page's copy of a run. Each target has an array of cells, indexed by stage. */
class Run {
  cursor = '';
  domain = '';

  apply(update) {
    this.cursor = update.cursor;
    this.report = update.report ? { stages: [], ...update.report } : this.report;
    this.why = update.why ?? this.why;
    this.stopsNow = update.stops_now;
    this.started = Date.parse(this.report.started);
    this.now = Date.parse(this.report.finished) || update.now;
    if (update.targets) {
      this.targets = update.targets.map((target) => ({ ...target, cells: [] }));
      this.domain = commonDomain(this.targets.map((target) => target.name));
    }
    for (const cell of update.cells ?? []) this.targets[cell.target].cells[cell.stage] = cell;
  }

  short(text) {
    return shorten(text, this.domain);
  }

  took(cell) {
    return (cell.finished ?? this.now) - cell.started;
  }

  /**
   * Returns the position of a time on the run's timeline, from 0 to 1. The result is clamped, because a retry run
   * includes work from before the retry started.
   */
  position(time) {
    return Math.min(1, Math.max(0, (time - this.started) / Math.max(1, this.now - this.started)));
  }
}

function heading({ report, started, now }) {
  const fact = (name, ...value) => h('div', h('dt', name), h('dd', value));
  return [
    h('div.title', h('h1', report.name || report.run), badge(shownStatus(report)), marks(report)),
    h('dl.facts',
      fact('Run', report.run),
      report.retry_of && fact('Retry of', h('a', { href: runLink(report.retry_of) }, report.retry_of)),
      report.retried_by && fact('Retried by', h('a', { href: runLink(report.retried_by) }, report.retried_by)),
      started > 0 && fact('Started', dateAndTime(started)),
      started > 0 && fact(report.finished ? 'Took' : 'So far', duration(now - started)),
      report.stages.length > 0 && fact('Lost', `${number(report.lost)} of ${plural(report.total, 'target')}`),
      report.budget && fact('Loss budget', budget({ ...report.budget, scope: '' }))),
  ];
}

export function runPage(main, signal) {
  const id = route().get('run');
  const run = new Run();
  const [head, why, stages] = [h('header.run'), h('section.why'), h('section.stages')];
  const [down, rolling] = [h('section.outage'), h('div.rollouts')];
  const grid = hostGrid(run, signal);
  const show = (message) => main.replaceChildren(h('p.empty', message));
  show('Loading…');

  function draw() {
    if (!run.report) return;
    if (!head.isConnected) main.replaceChildren(head, down, rolling, why, stages, grid.element);
    const out = outage(run);
    const retried = run.why.run !== id;
    const state = [shownStatus(run.report), out.count > 0 && !retried && `${number(out.count)} out of service`,
      run.report.lost > 0 && `${number(run.report.lost)} lost`];
    document.title = `${state.filter(Boolean).join(', ')} · ${id} · muster`;
    stages.hidden = grid.element.hidden = !run.report.stages.length; // a run has no stages if its records were lost
    const gridTop = grid.element.getBoundingClientRect().top;
    patch(head, heading(run));
    down.hidden = out.count === 0;
    down.classList.toggle('retried', retried);
    patch(down, out.count > 0 && outageList(run, out));
    patch(rolling, rollouts(run));
    patch(why, explain(run, route().has('causes')));
    patch(stages, stageTable(run));
    // If the user has scrolled down to the hosts, keep the hosts in place when the sections above them change height.
    if (scrollY > 0 && gridTop < innerHeight / 2) scrollBy(0, grid.element.getBoundingClientRect().top - gridTop);
    grid.draw();
  }

  poll('run', () => ({ run: id, cursor: run.cursor }), signal, (update) => {
    const before = run.now;
    run.apply(update);
    showConnection(update.stale);
    if (update.report || update.cells || run.now !== before) draw();
    return !run.targets ? 100 : run.report.finished ? 2000 : 500;
  }, (error) => {
    const refused = error.code === 'not_found' || error.code === 'bad_request';
    showConnection(refused ? '' : error.message);
    if (!refused) return;
    Object.assign(run, { cursor: '', report: undefined, targets: undefined });
    show(`Nothing to show: ${error.message}.`);
  });
  const describe = (name) => ({ ...run.targets?.find((target) => target.name === name), stages: run.report?.stages });
  return { draw, describe, nextFailure: grid.nextFailure };
}
