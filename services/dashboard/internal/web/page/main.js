// The entry point. It shows the page that the URL selects, and the history panel if the URL also names a host.

import { copy } from './copy.js';
import { fleetPage } from './fleet.js';
import { showHost } from './host.js';
import { arrive } from './place.js';
import { choose, route } from './route.js';
import { runPage } from './run.js';
import { runsPage } from './runs.js';

const main = document.querySelector('main');
let page = {};

/** Opening the history narrows the page, which makes the sections above the rows taller. The rows must not jump. */
function keepRowsInPlace(change) {
  const top = () => main.querySelector('.rows')?.getBoundingClientRect().top;
  const before = top();
  change();
  if (scrollY > 0 && before < innerHeight) scrollBy(0, top() - before);
}

function navigate() {
  const now = route();
  const key = now.has('run') ? `run ${now.get('run')}` : now.has('fleet') ? 'fleet' : 'runs';
  arrive(key === page.key);
  if (key !== page.key) {
    page.ended?.abort();
    main.replaceChildren();
    scrollTo(0, 0);
    const ended = new AbortController();
    const open = { fleet: fleetPage, runs: runsPage }[key] ?? runPage;
    page = { key, ended, ...open(main, ended.signal) };
    document.getElementById('to-runs').ariaCurrent = key === 'fleet' ? null : 'page';
    document.getElementById('to-fleet').ariaCurrent = key === 'fleet' ? 'page' : null;
  }
  keepRowsInPlace(() => showHost(now.get('run'), now.get('host'), page.describe));
  page.draw();
}

addEventListener('hashchange', navigate);

addEventListener('keydown', (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const typing = event.target.matches('input[type=search], select');
  if (event.key === 'Escape' && !typing) choose({ host: '' });
  else if (event.key === '/' && !typing) main.querySelector('input[type=search]')?.focus();
  else if (event.key === 'f' && !typing) page.nextFailure?.();
  else return;
  event.preventDefault();
});

addEventListener('click', ({ target }) => {
  const command = target.closest('.command');
  if (command) copy(command.querySelector('code'));
});

navigate();
