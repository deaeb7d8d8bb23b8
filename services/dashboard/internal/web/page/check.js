// What a check (--check) found: the same lists as in the terminal's summary. Its failures are under Why.

import { h, icon } from './dom.js';
import { names } from './parts.js';

function groups(run, status, title, list) {
  return list && [h(`h3.${status}`, icon(status, ''), ` ${title}`), h('ul', list.map(({ targets, stage, lines }) => h('li',
    h('p', names(run, targets), ' in ', h('b', stage)),
    lines?.map((line) => h('p.message', line)) ?? h('p.quiet', 'Too many to list. See each host’s history.'))))];
}

export function forecast(run) {
  const { caveat, changes, unchecked } = run.forecast;
  const asking = run.report.stages.filter((stage) => stage.approval);
  const noChange = run.report.status === 'succeeded' && !changes && !unchecked && 'Nothing would change.';
  return [
    h('header', h('h2', 'Check'), h('p', ['This run changes nothing.', caveat, noChange].filter(Boolean).join(' '))),
    groups(run, 'would_change', 'Would change', changes),
    groups(run, 'unchecked', 'Unchecked', unchecked),
    asking.length > 0 && [h('h3.needs_approval', icon('needs_approval', ''), ' A real run would wait for approval'),
      h('ul', asking.map(({ name, approval }) => h('li', h('b', name), `: ${approval}`)))],
  ];
}
