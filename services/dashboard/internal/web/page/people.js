// Who started and steered a run, and whose approval the run is waiting for.

import { h, icon } from './dom.js';
import { command, labelTags, linkToRun } from './parts.js';
import { dateAndTime, duration } from './text.js';

function approval(now, ofRun, { stage, message, since, until, not_by: notBy, command: line }) {
  const left = Date.parse(until) - now;
  return h('li',
    h('p', ofRun, h('b', stage), message && [': ', h('bdi', message)]),
    h('p.quiet', `Waiting since ${dateAndTime(since)}.`,
      until && ` The run stops at ${dateAndTime(until)}${left > 0 ? `, in ${duration(left)},` : ''} unless it is approved.`,
      notBy && ` It cannot be approved by ${notBy.join(' or ')}.`),
    command(line));
}

/** Lists the open requests of some runs. With named set, each request links to its run. */
export function approvals(reports, now, named = false) {
  const open = reports.flatMap(({ run, approvals: requests = [] }) =>
    requests.map((request) => approval(now, named && [linkToRun(run), ' · '], request)));
  return open.length > 0 && [h('header', icon('needs_approval', ''), h('h2', 'Waiting for approval')), h('ul', open)];
}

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
    h('header', h('h2', 'Who'), labelTags(report.labels)),
    h('ol', [start, ...later].map(entry)),
  ];
}
