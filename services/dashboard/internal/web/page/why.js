// Shows what `muster why` says: the causes, a suggested command for each, and what rollouts and gates wait for.

import { isBlock, stagePlace } from './cells.js';
import { badge, h, icon } from './dom.js';
import { command, firstNames, hostLink, linkToRun, names, nextEntry } from './parts.js';
import { link } from './route.js';
import { number, plural, shownStatus } from './text.js';

const firstCauses = 3;
const skipVerbs = { no_slot: 'got no slot in', outside_limit: 'left out of', run_stopped: 'left unfinished, from' };

/** Shows what to do next. Each step may have a sentence and a command. */
const advice = (...steps) => h('div.advice', steps.map((step) => step && [
  step.advice && h('p.quiet', step.advice), step.command && command(step.command)]));

function cause(run, c) {
  const isHost = c.targets.count === 1 && c.targets.first?.[0] === c.subject;
  const failed = c.status === 'failed';
  const failure = run.report.check ? 'would fail in' : 'failed in';
  const verb = { failed: failure, skipped: skipVerbs[c.reason] }[c.status] ?? 'waiting in';
  const stage = run.report.stages.find(({ name }) => name === c.stage);
  const subject = [h('b', isHost ? hostLink(c.subject, run.short(c.subject)) : run.short(c.subject)),
    c.stage && [` ${verb} `, h('b', c.stage)], stage?.block && h('span.quiet', ` ${stagePlace(stage)}`)];
  const children = c.children.count > 0 && [`${failed ? 'Lost with it' : 'Holds up'}: `, names(run, c.children)];
  const affected = h('p.quiet', !isHost && [names(run, c.targets), children && ' · '], children);
  const logs = c.logs && !run.report.simulated && { advice: 'To see its output:', command: c.logs };
  const steps = advice(logs, c, c.correction);
  if (!failed && !c.reason) { // an ordinary wait, not a problem
    return h('li.cause', icon('running', 'waiting'),
      h('div', h('p.line', { title: c.message }, subject, ': ', h('bdi', c.message)), affected), steps);
  }
  return h('li.cause', c.status === 'running' ? icon('degraded', 'held up') : icon(c.status),
    h('div',
      h('p', subject, c.reason && h('code.reason', c.reason)),
      h('p.message', { title: c.message }, c.message),
      affected),
    steps);
}

function rollout(run, r) {
  const down = new Set((r.windows ?? []).flatMap((window) => window.down.first ?? []));
  // A report lists only some windows, and only some of the targets in each.
  const listed = [...down].slice(0, firstNames);
  const hasMore = down.size > listed.length || r.windows?.some((window) => window.down.count > window.down.first?.length);
  return h('li', icon('entered', ''),
    h('p', h('b', r.stage), ': ',
      r.inside_count + r.waiting > 0 && `${number(r.inside_count)} inside, ${number(r.waiting)} waiting. `,
      r.next && [nextEntry(run, r), ' '],
      r.first_waiting && ['Waiting: ', names(run, { count: r.waiting, first: r.first_waiting }), '. '],
      down.size > 0 && ['Down, and holding a slot: ', names(run, { count: listed.length, first: listed }),
        hasMore && ' and more', '.']));
}

/** Says what a pause or a stop means for the targets that are inside a block. */
function phase(run) {
  const { why } = run;
  if (why.paused) {
    return h('li.pause', icon('paused', ''), h('p', h('b', 'Paused: '),
      'nothing new starts, and work that has begun goes on.'), advice({ command: `muster resume ${why.run}` }));
  }
  const insideBlock = run.report.stages.some((stage) => isBlock(stage) && stage.running > 0);
  return run.report.status === 'stopping' && insideBlock && h('li', icon('stopping', ''),
    h('p', run.stopsNow
      ? 'The targets inside a block skip their remaining stages. Its rollback and always stages still run.'
      : 'The targets inside a block go on to its end.'));
}

function gates(all) {
  const behind = all.filter((gate) => gate.after).map((gate) => gate.stage);
  return all.filter((gate) => !gate.after).map((gate, i, first) => h('li.gate', icon('gate', ''),
    h('p', 'The gate of ', h('b', gate.stage), ` ${gate.message}.`,
      i === first.length - 1 && behind.length > 0 && h('span.quiet', ` Closed behind: ${behind.join(', ')}.`))));
}

export function explain(run, inFull) {
  const { why } = run;
  // What a cancel left unfinished comes last, and is always shown, because its command goes on with the run.
  const causes = why.causes.filter((c, i) => inFull || i < firstCauses || c.reason === 'run_stopped');
  const hidden = why.causes.length - causes.length;
  const lost = !run.report.stages.length;
  const calm = !why.message && !why.causes.length && !why.gates.length && !why.paused && !why.rollouts && !lost
    && !why.approvals && !why.out_of_service;
  const aside = why.status === 'set_aside';
  return [
    h('header', h('h2', 'Why'),
      run.report.simulated && causes.some((c) => c.command) && h('span.quiet', 'The commands are those for a real run.'),
      (inFull ? why.causes.length > firstCauses : hidden > 0) && h('a', { href: link({ causes: inFull ? '' : 'all' }) },
        inFull ? 'Show fewer' : `Show ${plural(hidden, 'more cause')}`)),
    h('ul',
      run.retried && h('li', icon('skipped', ''),
        h('p', 'This run was retried. This is how its newest retry, ',
          linkToRun(why.run), ', stands: ', badge(shownStatus(why)))),
      why.message && h('li.stop', icon(aside || why.status === 'cancelled' ? why.status : 'failed', ''),
        h('p', h('b', aside ? 'Set aside: ' : 'Stopped: '), why.message)),
      phase(run),
      (aside || lost) && h('li', icon('ignored', ''),
        h('p', aside ? 'It has no verdict, and cannot be retried.' : 'The records of its stages were lost.')),
      calm && (run.report.check
        ? h('li', icon('ignored', ''), h('p', 'The check has found no failure.'))
        : h('li', icon('succeeded', ''), h('p', 'Nobody is lost, and nothing is held up.'))),
      why.approvals?.map(({ stage, command: line }) => h('li', icon('needs_approval', ''),
        h('p', h('b', stage), ' is waiting for approval.'), run.retried && advice({ command: line }))),
      causes.map((c) => cause(run, c)),
      inFull && why.more_causes > 0 && h('li', icon('ignored', ''),
        h('p.quiet', `${plural(why.more_causes, 'further cause')} left out.`)),
      why.rollouts?.map((r) => rollout(run, r)),
      gates(why.gates)),
  ];
}
