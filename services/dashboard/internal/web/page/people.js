// Who started and steered a run, and whose approval the run is waiting for.

import { h, icon } from './dom.js';
import { runLink } from './route.js';
import { dateAndTime, duration } from './text.js';
import { command } from './why.js';

function approval(now, { stage, message, since, until, not_by: notBy, command: line }, ofRun) {
  const left = Date.parse(until) - now;
  return h('li',
    h('p', ofRun, h('b', stage), message && [': ', h('bdi', message)]),
    h('p.quiet', `Waiting since ${dateAndTime(since)}.`,
      until && ` The run stops at ${dateAndTime(until)}${left > 0 ? `, in ${duration(left)},` : ''} unless it is approved.`,
      notBy && ` It cannot be approved by ${notBy.join(' or ')}.`),
    command(line));
}

export function approvals(run) {
  const { approvals: open } = run.report;
  return open && [
    h('header', h('h2', icon('approval', ''), ' Waiting for approval')),
    h('ul', open.map((request) => approval(run.now, request))),
  ];
}

/** Lists the open requests of all runs, above the list of runs. */
export function allApprovals({ runs, now }) {
  const waiting = runs.filter((report) => report.approvals);
  return waiting.length > 0 && [
    h('header', h('h2', icon('approval', ''), ' Waiting for approval')),
    h('ul', waiting.map(({ run, approvals: open }) =>
      open.map((request) => approval(now, request, [h('a', { href: runLink(run) }, run), ' · '])))),
  ];
}

export const labelTags = ({ labels = {} }) => Object.entries(labels).map((pair) => h('span.tag', pair.join('=')));

const done = {
  run: 'Started', retry: 'Retried', pause: 'Paused', resume: 'Resumed', approve: 'Approved', cancel: 'Cancelled',
};

function entry({ time, stage, now, command: { verb, by, reason } }) {
  return h('li', h('time.quiet', dateAndTime(time)),
    h('p', done[verb] ?? verb, verb === 'approve' && ` ${stage}`, now && ' with --now', by && [' by ', h('b', by)],
      reason && [': ', h('bdi', reason)]));
}

/** Lists the commands that the run has carried out, oldest first. */
export function commands({ report, commands: later }) {
  const { started: time, started_by: by, reason } = report;
  const start = { time, command: { verb: report.retry_of ? 'retry' : 'run', by, reason } };
  return (by || reason || report.labels || later.length > 0) && [
    h('header', h('h2', 'Who'), labelTags(report)),
    h('ol', [start, ...later].map(entry)),
  ];
}
