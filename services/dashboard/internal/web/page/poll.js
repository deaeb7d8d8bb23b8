// Polls the dashboard's server. A failed request is simply repeated; the page needs nothing else to catch up.

import { h, icon, patch } from './dom.js';
import { timeOfDay } from './text.js';

const requestTimeout = 30_000;
const retryAfter = 1000;
const probeInterval = 500;
const maxUnanswered = 7;

/**
 * Fetches data/NAME repeatedly until signal is aborted. query() returns the parameters of each request.
 * onAnswer(answer, elapsedMs) handles a response, and returns the milliseconds to wait before the next request.
 * onError(error) handles a failure. error.code is set only if the server responded with an API error.
 */
export async function poll(name, query, signal, onAnswer, onError) {
  while (!signal.aborted) {
    const began = performance.now();
    const { answer, error } = await fetchJSON(`data/${name}?${new URLSearchParams(query())}`, signal);
    if (signal.aborted) return;
    if (error) onError(error);
    const pause = error ? retryAfter : onAnswer(answer, performance.now() - began);
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

// A relative URL would inherit the page's credentials, and fetch rejects URLs with credentials.
const absolute = (path) => new URL(path, location.origin + location.pathname);

/**
 * Tells a frozen dashboard from one that is slow to answer a large request, by asking it for a small file. It aborts the
 * request if several such probes go unanswered. Probes are counted, and not seconds, so that a busy browser raises no
 * alarm.
 */
function abortIfFrozen(request) {
  let unanswered = 0;
  const probing = setInterval(() => {
    unanswered += 1;
    if (unanswered > maxUnanswered) request.abort();
    else if (unanswered === 1) {
      fetch(absolute('icon.svg'), { method: 'HEAD', cache: 'no-store', signal: request.signal })
        .then(() => { unanswered = 0; }, () => {});
    }
  }, probeInterval);
  request.signal.addEventListener('abort', () => clearInterval(probing));
}

async function fetchJSON(path, signal) {
  const request = new AbortController();
  abortIfFrozen(request);
  try {
    const response = await fetch(absolute(path),
      { signal: AbortSignal.any([signal, request.signal, AbortSignal.timeout(requestTimeout)]) });
    if (response.status === 401) return { error: { message: 'the password was refused' } };
    const answer = await response.json();
    return response.ok ? { answer } : { error: answer.error ?? { message: `the answer was ${response.status}` } };
  } catch {
    return { error: { message: 'the dashboard does not answer' } };
  } finally {
    request.abort();
  }
}

let lastContact;

/**
 * Updates the header's connection status. If problem is set, the page is marked as out of date, because stale data must
 * never look live. A warning takes the place of "Live" on a page that is only partly out of date.
 */
export function showConnection(problem, warning) {
  document.body.classList.toggle('stale', Boolean(problem));
  if (!problem) lastContact = Date.now();
  const since = lastContact ? `Out of date since ${timeOfDay(lastContact)}` : 'Nothing to show yet';
  const text = problem ? `${since}: ${problem}. Trying again.` : warning;
  patch(document.getElementById('contact'), text ? [icon('degraded', ''), text] : [h('i.dot'), 'Live']);
}
