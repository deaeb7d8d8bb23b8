// The page's copy of a run, and of the run's newest retry.

import { lineOf, pollRuns } from './line.js';
import { poll } from './poll.js';
import { commonDomain, shorten } from './text.js';

/** A run as the dashboard last told of it. Each target has an array of cells, indexed by stage. */
export class Run {
  cursor = '';
  domain = '';
  /** The reports of the run's line of retries, oldest first. */
  line = [];
  /** The Run of the newest retry, if the run has been retried. It has no report until it has loaded. */
  newest;

  apply(update) {
    this.cursor = update.cursor;
    if (update.report) {
      this.report = { stages: [], ...update.report };
      this.ownWhy = update.why;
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

  /** The explanation of the line's newest run, as in `muster why`. */
  get why() {
    return this.newest?.why ?? this.ownWhy;
  }

  get newestID() {
    return this.line.at(-1)?.run ?? this.why.run;
  }

  /** How many milliseconds to wait before the next request. */
  get pause() {
    return !this.targets ? 100 : this.report.finished ? 2000 : 500;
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

/** Keeps run.line and run.newest up to date. It reports no errors, because the run's own poll meets the same. */
export function followLine(run, id, signal, draw) {
  let followed = { id };
  pollRuns(signal, (runs) => {
    run.line = lineOf(runs, id);
    const newestID = run.line.at(-1)?.run ?? id;
    if (newestID !== followed.id) {
      followed.ended?.abort();
      followed = { id: newestID, ended: new AbortController() };
      run.newest = newestID === id ? undefined : follow(newestID, AbortSignal.any([signal, followed.ended.signal]), draw);
    }
    if (run.line.length > 1) draw();
  }, () => {});
}

function follow(id, signal, draw) {
  const run = new Run();
  poll('run', () => ({ run: id, cursor: run.cursor }), signal, (update) => {
    run.apply(update);
    if (update.report || update.cells) draw();
    return run.pause;
  }, () => {});
  return run;
}
