// Asking the dashboard again and again. A request that fails is simply made again, which is all that catching up takes.

import { h, icon, patch } from './dom.js';
import { timeOfDay } from './text.js';

const patience = 30_000;
const retryAfter = 1000;

/**
 * Fetches data/NAME until signal ends it. take gets each answer and how long it took, and returns the pause before the
 * next. fail gets an error with the dashboard's code, or without one if the dashboard itself is away.
 */
export async function poll(name, query, signal, take, fail) {
  while (!signal.aborted) {
    const began = performance.now();
    const { answer, error } = await ask(`data/${name}?${new URLSearchParams(query())}`, signal);
    if (signal.aborted) return;
    if (error) fail(error);
    const pause = error ? retryAfter : take(answer, performance.now() - began);
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

async function ask(path, signal) {
  // fetch refuses an address with credentials in it, which a relative one would inherit.
  const address = new URL(path, location.origin + location.pathname);
  try {
    const response = await fetch(address, { signal: AbortSignal.any([signal, AbortSignal.timeout(patience)]) });
    if (response.status === 401) return { error: { message: 'the password was refused' } };
    const answer = await response.json();
    return response.ok ? { answer } : { error: answer.error ?? { message: `the answer was ${response.status}` } };
  } catch {
    return { error: { message: 'the dashboard does not answer' } };
  }
}

let lastContact;

/** Says whether the page is up to date. A page that is not must never look as if it were. */
export function contact(trouble) {
  document.body.classList.toggle('stale', Boolean(trouble));
  if (!trouble) lastContact = Date.now();
  const since = lastContact ? `Out of date since ${timeOfDay(lastContact)}` : 'Nothing to show yet';
  patch(document.getElementById('contact'),
    trouble ? [icon('degraded', ''), `${since}: ${trouble}. Trying again.`] : [h('i.dot'), 'Live']);
}
