// Remembers the user's place for each entry of the browser's history, so that Back and Forward return to it. The browser
// cannot do this itself, because a page is still empty when the browser would scroll it.

history.scrollRestoration = 'manual';

const places = new Map(); // by the id that is kept in history.state
let place = {};
let returning = false; // true from Back or Forward until the scroll position has been restored

/** Switches to the place of the current history entry. A new entry on the same page shares the page's memory. */
export function arrive(samePage) {
  returning = places.has(history.state);
  if (!returning) {
    history.replaceState(Math.random(), '');
    places.set(history.state, samePage ? { scroll: scrollY, memory: place.memory } : { scroll: 0, memory: {} });
  }
  place = places.get(history.state);
}

/** Returns an object in which a page keeps what the URL does not hold, such as the selected row. */
export const memory = () => place.memory;

/** Scrolls to where the user was, if the user has just returned. Call it once the page has its full height. */
export function restoreScroll() {
  if (returning) scrollTo(0, place.scroll);
  returning = false;
}

// A click or a key can leave the page before the latest scroll event has been delivered.
for (const type of ['scroll', 'click', 'keydown']) {
  addEventListener(type, () => {
    if (!returning && places.get(history.state) === place) place.scroll = scrollY;
  }, { capture: true, passive: true });
}
