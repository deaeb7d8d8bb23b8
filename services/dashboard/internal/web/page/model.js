// The page's copy of a run, and of the run's newest retry.

import { poll } from './poll.js';
import { commonDomain, shorten } from './text.js';

/** A run as the dashboard last told of it. Each target has an array of cells, indexed by stage. */
export class Run {
  cursor = '';
  domain = '';
  /** The Run of the newest retry, if the run has been retried. It has no report until it has loaded. */
  newest;

  apply(update) {
    this.cursor = update.cursor;
    if (update.report) {
      this.report = { stages: [], ...update.report };
      this.line = update.line;
      this.why = update.why; // of the line's newest run
      this.forecast = update.forecast;
    }
    this.stopsNow = update.stops_now;
    this.commands = update.commands ?? [];
    this.started = Date.parse(this.report.started);
    this.now = Date.parse(this.report.finished) || update.now;
    if (update.targets) {
      this.targets = update.targets.map((target) => ({ ...target, cells: [] }));
      this.byName = new Map(this.targets.map((target) => [target.name, target]));
      this.domain = commonDomain(this.targets.map((target) => target.name));
    }
    for (const cell of update.cells ?? []) this.targets[cell.target].cells[cell.stage] = cell;
  }

  get retried() {
    return this.why.run !== this.report.run;
  }

  /** How many milliseconds to wait before the next request. */
  get pause() {
    return !this.targets ? 100 : this.report.finished ? 1000 : 500;
  }

  /** Returns the newest retry's cell for the target and stage of a cell that did not succeed, if its status is another. */
  sinceRetry(cell) {
    if (!this.newest?.targets || !['failed', 'skipped'].includes(cell.status)) return undefined;
    const stage = this.newest.report.stages.findIndex(({ name }) => name === this.report.stages[cell.stage].name);
    const later = this.newest.byName.get(this.targets[cell.target].name)?.cells[stage];
    return later && later.status !== cell.status && later.reason !== 'outside_limit' ? later : undefined;
  }

  /** Shortens a host's name. It is not for messages, in which the domain may be part of a URL. */
  short(name) {
    return shorten(name, this.domain);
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

/**
 * Returns a function that points run.newest at the run's newest retry, and keeps it up to date. Errors are not reported,
 * because the run's own poll meets the same.
 */
export function retryFollower(run, signal, draw) {
  let followed = {};
  return () => {
    const id = run.retried ? run.why.run : undefined;
    if (id === followed.id) return;
    followed.ended?.abort();
    followed = { id, ended: new AbortController() };
    run.newest = id && follow(id, AbortSignal.any([signal, followed.ended.signal]), draw);
  };
}

function follow(id, signal, draw) {
  const run = new Run();
  poll('run', () => ({ run: id, cursor: run.cursor }), signal, (update) => {
    run.apply(update);
    if (update.cells) draw();
    return run.pause;
  }, () => {});
  return run;
}
