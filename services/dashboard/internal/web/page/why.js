// Shows the same explanation as `muster why`: the causes, a suggested command for each, and what closed gates wait for.

import { badge, h, icon } from './dom.js';
import { link, runLink } from './route.js';
import { number, plural } from './text.js';

const firstCauses = 3;
const firstNames = 6;

export const hostLink = (host, text = host) => h('a', { href: link({ host }), title: host }, text);

function names(run, { count, first = [] }) {
  const shown = first.slice(0, firstNames).map((name, i) => [i > 0 && ', ', hostLink(name, run.short(name))]);
  return [shown, count > shown.length && ` and ${number(count - shown.length)} more`];
}

function cause(run, c) {
  const isHost = c.targets.count === 1 && c.targets.first?.[0] === c.subject;
  const failed = c.status === 'failed';
  const subject = [h('b', isHost ? hostLink(c.subject, run.short(c.subject)) : run.short(c.subject)),
    ` ${failed ? 'failed' : 'waiting'} in `, h('b', c.stage)];
  const children = c.children.count > 0 && [`${failed ? 'Lost with it' : 'Holds up'}: `, names(run, c.children)];
  const advice = h('div.advice',
    c.advice && h('p.quiet', c.advice),
    c.command && h('p.command', h('code', c.command),
      h('button', { type: 'button', 'aria-label': `Copy ${c.command}` }, 'Copy')));
  if (!failed && !c.reason) { // an ordinary wait, not a problem
    return h('li.cause', icon('running', 'waiting'),
      h('p.line', { title: c.message }, subject, ': ', h('bdi', c.message),
        children && h('span.quiet', ' · ', children)), advice);
  }
  return h('li.cause', failed ? icon('failed') : icon('degraded', 'held up'),
    h('div',
      h('p', subject, c.reason && h('code.reason', c.reason)),
      h('p.message', { title: c.message }, c.message),
      h('p.quiet', !isHost && [names(run, c.targets), children && ' · '], children)),
    advice);
}

function gates(all) {
  const behind = all.filter((gate) => gate.after).map((gate) => gate.stage);
  return all.filter((gate) => !gate.after).map((gate, i, first) => h('li.gate', icon('gate', ''),
    h('p', 'The gate of ', h('b', gate.stage), ` ${gate.message}.`,
      i === first.length - 1 && behind.length > 0 && h('span.quiet', ` Closed behind: ${behind.join(', ')}.`))));
}

export function explain(run, inFull) {
  const { why } = run;
  const causes = inFull ? why.causes : why.causes.slice(0, firstCauses);
  const hidden = why.causes.length - causes.length;
  const lost = !run.report.stages.length;
  const calm = !why.message && !why.causes.length && !why.gates.length && !lost;
  const aside = why.status === 'set_aside';
  return [
    h('header', h('h2', 'Why'),
      run.report.simulated && causes.some((c) => c.command) && h('span.quiet', 'The commands are those for a real run.'),
      why.causes.length > firstCauses && h('a', { href: link({ causes: inFull ? '' : 'all' }) },
        inFull ? 'Show fewer' : `Show ${plural(hidden, 'more cause')}`)),
    h('ul',
      why.run !== run.report.run && h('li', icon('skipped', ''),
        h('p', 'This run was retried. This is how its newest retry, ',
          h('a', { href: runLink(why.run) }, why.run), ', stands: ', badge(why.status))),
      why.message && h('li.stop', icon(aside || why.status === 'cancelled' ? why.status : 'failed', ''),
        h('p', h('b', aside ? 'Set aside: ' : 'Stopped: '), why.message)),
      (aside || lost) && h('li', icon('ignored', ''),
        h('p', aside ? 'It has no verdict, and cannot be retried.' : 'The records of its stages were lost.')),
      calm && h('li', icon('succeeded', ''), h('p', 'Nobody is lost, and nothing is held up.')),
      causes.map((c) => cause(run, c)),
      inFull && why.more_causes > 0 && h('li', icon('ignored', ''),
        h('p.quiet', `${plural(why.more_causes, 'further cause')} left out.`)),
      gates(why.gates)),
  ];
}
