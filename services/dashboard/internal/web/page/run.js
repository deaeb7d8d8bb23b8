// The page for one run: the targets that are out of service, its rollouts, why it stands as it does, its stages and hosts.

import { forecast } from './check.js';
import { badge, fill, h, patch } from './dom.js';
import { hostGrid } from './grid.js';
import { retries } from './line.js';
import { retryFollower, Run } from './model.js';
import { outage, outageList } from './outage.js';
import { marks } from './parts.js';
import { approvals, commands } from './people.js';
import { poll, showConnection } from './poll.js';
import { rollouts } from './rollout.js';
import { route } from './route.js';
import { budget, stageTable } from './stages.js';
import { dateAndTime, duration, number, plural, shownStatus } from './text.js';
import { explain } from './why.js';

function heading({ report, started, now }) {
  const fact = (name, ...value) => h('div', h('dt', name), h('dd', value));
  return [
    h(report.check ? 'div.title.checked' : 'div.title',
      h('h1', report.name || report.run), badge(shownStatus(report)), marks(report)),
    h('dl.facts',
      fact('Run', report.run),
      started > 0 && fact('Started', dateAndTime(started)),
      started > 0 && fact(report.finished ? 'Took' : 'So far', duration(now - started)),
      report.stages.length > 0 && fact('Lost', `${number(report.lost)} of ${plural(report.total, 'target')}`),
      report.budget && fact('Loss budget', budget({ ...report.budget, scope: '' }))),
  ];
}

export function runPage(main, signal) {
  const id = route().get('run');
  const run = new Run();
  const [head, rolling] = [h('header.run'), h('div.rollouts')];
  const [waiting, line, down, check, why, who, stages] =
    ['approvals', 'retries', 'outage', 'forecast', 'why', 'commands', 'stages'].map((name) => h(`section.${name}`));
  const followRetry = retryFollower(run, signal, draw);
  const grid = hostGrid(run, signal);
  const show = (message) => main.replaceChildren(h('p.empty', message));
  show('Loading…');

  function draw() {
    if (!run.report) return;
    if (!head.isConnected) main.replaceChildren(head, waiting, line, down, check, rolling, why, who, stages, grid.element);
    const out = outage(run);
    const { retried } = run;
    const state = [shownStatus(run.report), out.count > 0 && !retried && `${number(out.count)} out of service`,
      run.report.lost > 0 && `${number(run.report.lost)} lost`];
    document.title = `${state.filter(Boolean).join(', ')} · ${id} · muster`;
    stages.hidden = grid.element.hidden = !run.report.stages.length; // a run has no stages if its records were lost
    const gridTop = grid.element.getBoundingClientRect().top;
    patch(head, heading(run));
    fill(waiting, approvals([run.report], run.now));
    fill(line, retries(run));
    fill(who, commands(run));
    fill(check, run.forecast && forecast(run));
    down.classList.toggle('retried', retried);
    fill(down, out.count > 0 && outageList(run, out));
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
    followRetry();
    if (update.report || update.cells || run.now !== before) draw();
    return run.pause;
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
